//! Which port or host name stands for which broker.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::str::FromStr;

use crate::wire::addresses::{Address, parse_host};

#[derive(Debug, Clone, PartialEq)]
pub struct ListenSettings {
    /// Broker N is served on this port + 1 + N.
    pub address: SocketAddr,
    /// The host that clients are given.
    pub advertise: String,
    pub brokers: BTreeMap<i32, BrokerPort>,
    /// With this, the one port serves every broker.
    pub sni: Option<Sni>,
    /// Whether every connection starts with a load balancer's PROXY header.
    pub proxy_protocol: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct BrokerPort {
    pub port: Option<u16>,
    pub advertise: Option<Address>,
}

/// A host name with a broker's id in it, as in `b{node}.kafka.example.com`.
#[derive(Debug, Clone, PartialEq)]
pub struct Sni {
    before: String,
    after: String,
    /// What clients are given, if a load balancer listens on another port than the proxy.
    port: Option<u16>,
}

impl ListenSettings {
    /// The port to open for a broker, if it needs one, and the address that clients are given.
    pub fn route(&self, node: i32) -> Result<(Option<u16>, Address), String> {
        let first_port = self.address.port();
        if let Some(Sni { before, after, port }) = &self.sni {
            return Ok((None, Address { host: format!("{before}{node}{after}"), port: port.unwrap_or(first_port) }));
        }
        let BrokerPort { port, advertise } = self.brokers.get(&node).cloned().unwrap_or_default();
        let counted = || u16::try_from(node).ok()?.checked_add(first_port)?.checked_add(1);
        let port = port.or_else(counted).ok_or_else(|| format!("port {first_port} + 1 + {node} does not exist"))?;
        Ok((Some(port), advertise.unwrap_or_else(|| Address { host: self.advertise.clone(), port })))
    }
}

impl Sni {
    /// The broker that a client asks for. Any other name is for bootstrapping.
    pub fn node(&self, server_name: &str) -> Option<i32> {
        server_name.to_ascii_lowercase().strip_prefix(&self.before)?.strip_suffix(&self.after)?.parse().ok()
    }
}

impl FromStr for Sni {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let (host, port) = text.split_once(':').map_or((&*text, None), |(host, port)| (host, Some(port)));
        match (host.split_once("{node}"), port.map(str::parse).transpose()) {
            (Some((before, after)), Ok(port)) if parse_host(&format!("{before}0{after}")).is_ok() => {
                Ok(Self { before: before.into(), after: after.into(), port })
            }
            _ => Err("expected a host name with {node} in it, such as \"b{node}.kafka.example.com\"".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_has_a_port_or_a_name() {
        let address = ([0, 0, 0, 0], 9092).into();
        let mut listen = ListenSettings {
            address,
            advertise: "proxy".into(),
            brokers: BTreeMap::new(),
            sni: None,
            proxy_protocol: false,
        };
        assert_eq!(listen.route(1001), Ok((Some(10094), "proxy:10094".parse().unwrap())));
        assert!(listen.route(56443).is_err() && listen.route(-1).is_err());

        let sni: Sni = "B{node}.example.com:443".parse().unwrap();
        assert_eq!(
            ["b7.Example.com", "bootstrap.example.com", "b7.example.org"].map(|name| sni.node(name)),
            [Some(7), None, None]
        );
        listen.sni = Some(sni);
        assert_eq!(listen.route(100_001), Ok((None, "b100001.example.com:443".parse().unwrap())));
    }
}
