//! The flags that stand in for a small config file.

use super::file::{Admin, File, Kafka, Kind, List, Listen, Part, Registry, Topic};
use super::scalar::{FromText, Scalar};
use crate::gate::rules::{Action, Pattern};
use crate::wire::addresses::Address;

#[derive(clap::Args)]
#[group(id = "flags")]
pub struct Flags {
    /// Kafka brokers, separated by commas
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', required_unless_present = "config")]
    pub bootstrap: Vec<Address>,
    /// A Confluent-compatible schema registry, or "builtin"
    #[arg(long, value_name = "URL|builtin", required_unless_present = "config")]
    pub registry: Option<String>,
    /// The topics to guard, separated by commas; * is a wildcard
    #[arg(long, value_name = "PATTERN", value_delimiter = ',', required_unless_present = "config")]
    pub topics: Vec<Pattern>,
    /// What becomes of a bad record: reject, quarantine, report or off [default: reject]
    #[arg(long, value_parser = Action::from_text)]
    pub action: Option<Action>,
    /// Where clients bootstrap; broker N is on this port + 1 + N [default: 127.0.0.1:19092]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<Address>,
    /// The host name that clients are given; required unless --listen is on loopback
    #[arg(long, value_name = "HOST")]
    pub advertise: Option<String>,
    /// Where /metrics, /healthz and /readyz are served [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<Address>,
    /// Where the built-in registry is served [default: 127.0.0.1:8081]
    #[arg(long, value_name = "ADDR")]
    pub registry_address: Option<Address>,
}

impl Flags {
    pub(super) fn into_file(self) -> Result<File, String> {
        let mut registry = Registry { address: self.registry_address.map(Scalar), ..Registry::default() };
        match self.registry {
            Some(word) if word.eq_ignore_ascii_case("builtin") => registry.kind = Some(Scalar(Kind::Builtin)),
            url => {
                registry.url = url
                    .map(|url| List::from_text(&url))
                    .transpose()
                    .map_err(|error| format!("--registry: {error}, or \"builtin\""))?
            }
        }
        let rule = |pattern| Topic {
            pattern: Scalar(pattern),
            clients: None,
            principals: None,
            action: self.action.map(Scalar),
            quarantine_topic: None,
            on_outage: None,
            key: None,
            value: Some(Part::default()),
        };
        Ok(File {
            kafka: Kafka { bootstrap: Some(List(self.bootstrap)), ..Kafka::default() },
            listen: Listen {
                address: self.listen.map(Scalar),
                advertise: self.advertise.map(Scalar),
                ..Listen::default()
            },
            admin: Admin { address: self.admin.map(Scalar) },
            registry,
            topics: self.topics.into_iter().map(rule).collect(),
            ..File::default()
        })
    }

    /// The flag for a setting.
    pub(super) fn name_for(path: &str) -> &str {
        match path {
            "listen.address" => "--listen",
            "listen.advertise" => "--advertise",
            "admin.address" => "--admin",
            "registry.address" => "--registry-address",
            setting => setting,
        }
    }
}
