//! Fills in the defaults, and refuses settings that contradict each other or would be unsafe.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytesize::ByteSize;

use super::file::{self, File};
use super::part::Setting;
use super::scalar::Scalar;
use super::security::{Secrets, tidy_subject};
use super::{Config, Files, Fixed, Optional, Result, given, problem};
use crate::gate::rules::{NamePattern, Rule, Rules};
use crate::proxy::{self, BrokerPort, ConnectionLimits, ListenSettings, MemoryLimits};
use crate::quarantine;
use crate::registry::{STORE_TOPIC, Settings, builtin};
use crate::wire::addresses::{Address, parse_host};

pub const LISTEN_PORT: u16 = 19092;
pub const ADMIN_PORT: u16 = 9464;
pub const REGISTRY_PORT: u16 = 8081;
/// Confluent Cloud allows 75, shared by all clients of a registry.
const REGISTRY_REQUESTS_PER_SECOND: u32 = 50;
/// The protocol's own limit on a frame, and on a batch.
const SIZE_BYTES_MAX: u64 = i32::MAX as u64;
const RESERVED_TOPICS: [&str; 4] = [builtin::TOPIC, STORE_TOPIC, quarantine::LEDGER_TOPIC, quarantine::REPLAYS_TOPIC];
/// As a broker has them, except for the count.
const CONNECTION_LIMITS: ConnectionLimits = ConnectionLimits {
    count: 10_000,
    handshake: Duration::from_secs(10),
    idle: Duration::from_mins(10),
    login_frame_bytes: 512 << 10,
};

impl File {
    pub(super) fn resolve(mut self, files: &mut Files) -> Result<Config> {
        let Some(bootstrap) = self.kafka.bootstrap.take().map(|list| list.0).filter(|list| !list.is_empty()) else {
            return problem("kafka.bootstrap", "it is required; add `kafka: { bootstrap: [HOST:PORT] }`");
        };
        if self.topics.is_empty() {
            return problem("topics", "it is required; add the topics to guard, as in `topics: [{ match: orders }]`");
        }
        let mut secrets = Secrets { files, certificates: Vec::new() };
        let requests_per_second =
            given(self.limits.registry_requests.take()).map_or(REGISTRY_REQUESTS_PER_SECOND, u32::from);
        let registry = self.registry.resolve(requests_per_second, &mut secrets)?;
        let rules =
            self.topics.into_iter().enumerate().map(|(index, topic)| rule(index, topic, &registry, secrets.files));
        let mut rules = Rules::new(rules.collect::<Result<_>>()?, self.exempt.map(|list| list.0));
        rules.refusal_scope = given(self.refusal_scope).unwrap_or_default();

        let tls = self.listen.tls.as_ref().map(|tls| secrets.listener(tls)).transpose()?;
        let security =
            secrets.brokers(self.kafka, self.listen.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some()))?;
        let fixed = Fixed {
            bootstrap,
            proxy: proxy::Settings {
                listen: listen(self.listen)?,
                memory: memory(&self.limits)?,
                connections: connections(self.limits)?,
            },
            admin: local_address("admin.address", self.admin.address, ADMIN_PORT)?,
            registry,
            secured: [tls.is_some(), security.tls.is_some(), security.sasl.is_some()],
        };
        Ok(Config {
            fixed,
            live: proxy::Live { rules, tls },
            security,
            hash: String::new(),
            certificates: secrets.certificates,
        })
    }
}

fn rule(index: usize, topic: file::Topic, registry: &Settings, files: &mut Files) -> Result<Rule> {
    let covers_one_topic = topic.pattern.0.exact_name().is_some();
    let mut part = |name, part: Option<file::Part>| {
        let path = format!("topics[{index}].{name}");
        part.map(|part| part.resolve(&Setting { path, registry, covers_one_topic }, files)).transpose()
    };
    let names = |name, list: Option<file::Names>, tidy: fn(&str) -> String| match list {
        Some(list) if list.is_empty() => {
            problem(format!("topics[{index}].{name}"), "it is empty; name one, or leave it out to cover all")
        }
        list => Ok(list.iter().flatten().map(|Scalar(name)| NamePattern::new(&tidy(name))).collect()),
    };
    let quarantine_topic = match given(topic.quarantine_topic).map(|name| name.exact_name()) {
        None => None,
        Some(Some(name))
            if !RESERVED_TOPICS.contains(&&*name) && topic.pattern.0.exact_name().as_ref() != Some(&name) =>
        {
            Some(name.into())
        }
        _ => {
            return problem(
                format!("topics[{index}].quarantine_topic"),
                "it must name one topic that has no other use",
            );
        }
    };
    Ok(Rule {
        pattern: topic.pattern.0,
        quarantine_topic,
        clients: names("clients", topic.clients, str::to_owned)?,
        principals: names("principals", topic.principals, tidy_subject)?,
        action: given(topic.action).unwrap_or_default(),
        on_outage: given(topic.on_outage).unwrap_or_default(),
        key: part("key", topic.key)?,
        value: part("value", topic.value)?,
    })
}

fn listen(listen: file::Listen) -> Result<ListenSettings> {
    let address = local_address("listen.address", listen.address, LISTEN_PORT)?;
    let sni = given(listen.sni);
    if sni.is_some() && (listen.tls.is_none() || !listen.brokers.is_empty()) {
        return problem("listen.sni", "it needs `listen.tls`, and takes the place of `listen.brokers`");
    }
    let advertise = match given(listen.advertise) {
        Some(host) if host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) => {
            return problem(
                "listen.advertise",
                "clients cannot connect to that; give the name that they reach this host by",
            );
        }
        Some(host) => parse_host(&host).or_else(|error| problem("listen.advertise", error))?,
        None if address.ip().is_loopback() || sni.is_some() => address.ip().to_string(),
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
    Ok(ListenSettings {
        address,
        advertise,
        brokers,
        sni,
        proxy_protocol: given(listen.proxy_protocol).unwrap_or(false),
    })
}

pub(super) fn local_address(path: &str, address: Optional<Address>, default_port: u16) -> Result<SocketAddr> {
    let Some(Address { host, port }) = given(address) else {
        return Ok(SocketAddr::from(([127, 0, 0, 1], default_port)));
    };
    // `localhost` stands for IPv6 too, which not every client tries.
    let resolved =
        (&*host, port).to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    resolved
        .map_or_else(|| problem(path, format!("{host:?} has no IP address; use one such as 127.0.0.1 or 0.0.0.0")), Ok)
}

fn bytes(name: &str, setting: &Optional<ByteSize>, least: usize, most: u64, default: usize) -> Result<usize> {
    match setting {
        None => Ok(default),
        Some(Scalar(size)) if (least as u64..=most).contains(&size.0) => Ok(size.0 as usize),
        Some(_) => problem(
            format!("limits.{name}"),
            format!("it must be from {} to {}", ByteSize(least as u64), ByteSize(most)),
        ),
    }
}

fn connections(limits: file::Limits) -> Result<ConnectionLimits> {
    let ConnectionLimits { count, handshake, idle, login_frame_bytes } = CONNECTION_LIMITS;
    Ok(ConnectionLimits {
        count: given(limits.connections).map_or(count, |count| count.get() as usize),
        handshake: given(limits.handshake).unwrap_or(handshake),
        idle: given(limits.idle).unwrap_or(idle),
        login_frame_bytes: bytes("login_frame", &limits.login_frame, 1 << 10, 2 << 20, login_frame_bytes)?,
    })
}

fn memory(limits: &file::Limits) -> Result<MemoryLimits> {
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
