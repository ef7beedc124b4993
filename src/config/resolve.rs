//! Fills in the defaults, and refuses settings that contradict each other or would be unsafe.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use bytesize::ByteSize;

use super::file::{self, File, Kind};
use super::scalar::Scalar;
use super::{Config, Optional, Problem, Registry};
use crate::gate::rules::{PartRule, Rule, Rules};
use crate::proxy::{self, BrokerPort, ListenSettings, MemoryLimits};
use crate::registry::Credentials;
use crate::wire::addresses::{Address, parse_host};

pub const LISTEN_PORT: u16 = 19092;
pub const ADMIN_PORT: u16 = 9464;
pub const REGISTRY_PORT: u16 = 8081;
/// Confluent Cloud allows 75, shared by all clients of a registry.
const REGISTRY_REQUESTS_PER_SECOND: u32 = 50;
/// The protocol's own limit on a frame, and on a batch.
const SIZE_BYTES_MAX: u64 = i32::MAX as u64;

type Result<T> = std::result::Result<T, Problem>;

fn problem<T>(path: impl Into<String>, text: impl Into<String>) -> Result<T> {
    Err(Problem { path: path.into(), text: text.into() })
}

fn given<T>(setting: Optional<T>) -> Option<T> {
    setting.map(|Scalar(value)| value)
}

impl File {
    pub(super) fn resolve(self) -> Result<Config> {
        let Some(bootstrap) = self.kafka.bootstrap.map(|list| list.0).filter(|list| !list.is_empty()) else {
            return problem("kafka.bootstrap", "it is required; add `kafka: { bootstrap: [HOST:PORT] }`");
        };
        if self.topics.is_empty() {
            return problem("topics", "it is required; add the topics to guard, as in `topics: [{ match: orders }]`");
        }
        let rules =
            self.topics.into_iter().enumerate().map(|(index, topic)| rule(index, topic)).collect::<Result<_>>()?;
        let mut rules = Rules::new(rules, self.exempt.map(|list| list.0));
        rules.refusal_scope = given(self.refusal_scope).unwrap_or_default();
        Ok(Config {
            bootstrap,
            proxy: proxy::Settings { listen: listen(self.listen)?, rules, limits: memory(&self.limits)? },
            admin: local_address("admin.address", self.admin.address, ADMIN_PORT)?,
            registry: registry(
                self.registry,
                given(self.limits.registry_requests).map_or(REGISTRY_REQUESTS_PER_SECOND, u32::from),
            )?,
        })
    }
}

fn rule(index: usize, topic: file::Topic) -> Result<Rule> {
    let part = |name, part: Option<file::Part>| match part {
        None => Ok(None),
        Some(file::Part { subject: Some(_), strategy: Some(_), .. }) => {
            problem(format!("topics[{index}].{name}.subject"), "it takes the place of `strategy`; remove one of them")
        }
        Some(part) => Ok(Some(PartRule {
            subject: given(part.subject),
            strategy: given(part.strategy).unwrap_or_default(),
            check: given(part.check).unwrap_or_default(),
            nulls: given(part.nulls).unwrap_or_default(),
        })),
    };
    Ok(Rule {
        pattern: topic.pattern.0,
        action: given(topic.action).unwrap_or_default(),
        on_outage: given(topic.on_outage).unwrap_or_default(),
        key: part("key", topic.key)?,
        value: part("value", topic.value)?,
    })
}

fn listen(listen: file::Listen) -> Result<ListenSettings> {
    let address = local_address("listen.address", listen.address, LISTEN_PORT)?;
    let advertise = match given(listen.advertise) {
        Some(host) if host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) => {
            return problem(
                "listen.advertise",
                "clients cannot connect to that; give the name that they reach this host by",
            );
        }
        Some(host) => parse_host(&host).or_else(|error| problem("listen.advertise", error))?,
        None if address.ip().is_loopback() => address.ip().to_string(),
        None => {
            return problem(
                "listen.advertise",
                "it is required off loopback; give the name that clients reach this host by",
            );
        }
    };
    let (mut brokers, mut owners) = (BTreeMap::new(), HashMap::from([(address.port(), "bootstrapping".to_owned())]));
    for (Scalar(node), broker) in listen.brokers {
        let port = given(broker.port).map(u16::from);
        if let Some(owner) = port.and_then(|port| owners.insert(port, format!("broker {node}"))) {
            return problem(
                format!("listen.brokers.{node}.port"),
                format!("that is the port for {owner}; choose another"),
            );
        }
        brokers.insert(node, BrokerPort { port, advertise: given(broker.advertise) });
    }
    Ok(ListenSettings { address, advertise, brokers })
}

fn local_address(path: &str, address: Optional<Address>, default_port: u16) -> Result<SocketAddr> {
    let Some(Address { host, port }) = given(address) else {
        return Ok(SocketAddr::from(([127, 0, 0, 1], default_port)));
    };
    // `localhost` stands for IPv6 too, which not every client tries.
    let resolved =
        (&*host, port).to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    resolved
        .map_or_else(|| problem(path, format!("{host:?} has no IP address; use one such as 127.0.0.1 or 0.0.0.0")), Ok)
}

fn registry(registry: file::Registry, requests_per_second: u32) -> Result<Registry> {
    let credentials = match (given(registry.username), given(registry.password)) {
        (Some(username), Some(password)) if !password.is_empty() => Some(Credentials { username, password }),
        (None, None) => None,
        _ => return problem("registry.password", "`username` and a `password` that is not empty go together"),
    };
    match (given(registry.kind).unwrap_or_default(), given(registry.url), registry.address) {
        (Kind::Confluent, _, Some(_)) => {
            problem("registry.address", "it is for the built-in registry; an outside one takes `url`")
        }
        (Kind::Confluent, Some(url), None) => Ok(Registry::Confluent { url, credentials, requests_per_second }),
        (Kind::Confluent, None, None) => {
            problem("registry", "it is required; add `registry: { url: URL }` or `registry: { kind: builtin }`")
        }
        (Kind::Builtin, Some(_), _) => problem("registry.url", "the built-in registry takes `address`"),
        (Kind::Builtin, None, address) => match local_address("registry.address", address, REGISTRY_PORT)? {
            address if address.ip().is_loopback() || credentials.is_some() => {
                Ok(Registry::Builtin { address, writer: credentials })
            }
            _ => problem(
                "registry.address",
                "off loopback, anyone could register schemas; set `registry.username` and `registry.password`",
            ),
        },
    }
}

fn memory(limits: &file::Limits) -> Result<MemoryLimits> {
    let bytes = |name: &str, setting: &Optional<ByteSize>, least: usize, most: u64, default: usize| match setting {
        None => Ok(default),
        Some(Scalar(size)) if (least as u64..=most).contains(&size.0) => Ok(size.0 as usize),
        Some(_) => problem(
            format!("limits.{name}"),
            format!("it must be from {} to {}", ByteSize(least as u64), ByteSize(most)),
        ),
    };
    let total_bytes =
        bytes("memory", &limits.memory, MemoryLimits::TOTAL_BYTES_MIN, 1 << 40, MemoryLimits::DEFAULT_TOTAL_BYTES)?;
    let defaults = MemoryLimits::within(total_bytes);
    let limits = MemoryLimits {
        total_bytes,
        frame_bytes: bytes("frame", &limits.frame, 1 << 10, SIZE_BYTES_MAX, defaults.frame_bytes)?,
        batch_bytes: bytes("batch", &limits.batch, 1 << 10, SIZE_BYTES_MAX, defaults.batch_bytes)?,
    };
    if !limits.fit() {
        return problem("limits.memory", "`frame` and `batch` may take 89% of it together; raise it, or lower them");
    }
    Ok(limits)
}
