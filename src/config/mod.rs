//! The config file, or the flags of `run`, into each module's own settings.

mod explain;
mod file;
mod files;
mod flags;
mod part;
mod registry;
mod resolve;
mod scalar;
mod schema_flags;
mod security;
mod watch;

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
pub use files::Files;
pub use flags::Flags;
pub use resolve::{ADMIN_PORT, LISTEN_PORT, REGISTRY_PORT};
use scalar::Scalar;
pub use schema_flags::SchemaFlags;
pub use watch::Watch;

use crate::gate::rules::Rule;
use crate::kafka::Security;
use crate::proxy;
use crate::wire::addresses::Address;

pub struct Config {
    pub fixed: Fixed,
    pub live: proxy::Live,
    pub security: Security,
    /// The SHA-256 of the file.
    pub hash: String,
    /// Each certificate's setting, and when it expires.
    pub certificates: Vec<(String, Duration)>,
}

/// What only a restart changes.
#[derive(Clone)]
pub struct Fixed {
    pub bootstrap: Vec<Address>,
    pub proxy: proxy::Settings,
    pub admin: SocketAddr,
    pub registry: crate::registry::Settings,
    /// Whether `listen.tls`, `kafka.tls` and `kafka.account.sasl` are set.
    secured: [bool; 3],
}

impl Config {
    /// `files` starts at the config file's directory, and afterwards knows what was read.
    pub fn load(path: &Path, files: &mut Files) -> anyhow::Result<Self> {
        let (text, hash) = files.read_exactly(path).map_err(anyhow::Error::msg)?;
        Ok(Self { hash, ..Self::parse(&text, files).map_err(|error| anyhow!("{}, {error}", path.display()))? })
    }

    /// An error starts with its line.
    pub fn parse(text: &str, files: &mut Files) -> std::result::Result<Self, String> {
        let file: file::File = serde_yaml::from_str(text).map_err(|error| explain::malformed(&error))?;
        file.resolve(files).map_err(|problem| explain::problem(&problem, text))
    }

    pub fn from_flags(flags: Flags) -> anyhow::Result<Self> {
        let file = flags.into_file().map_err(anyhow::Error::msg)?;
        file.resolve(&mut Files::default())
            .map_err(|Problem { path, text }| anyhow!("{}: {text}", Flags::name_for(&path)))
    }
}

impl Fixed {
    /// A rule with the defaults that follow from the registry.
    pub fn usual_rule(&self) -> Rule {
        let at = part::Setting { path: String::new(), registry: &self.registry, covers_one_topic: true };
        let value = file::Part::default().resolve(&at, &mut Files::default()).unwrap_or_default();
        Rule { value: Some(value), ..Rule::usual() }
    }

    /// The first setting that differs, if any.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let (ours, theirs) = (&self.proxy, &other.proxy);
        let sections = [
            ("`kafka.bootstrap`", self.bootstrap == other.bootstrap),
            ("`listen`", ours.listen == theirs.listen),
            ("`admin`", self.admin == other.admin),
            ("`registry`", self.registry == other.registry),
            ("`limits`", (ours.memory, ours.connections) == (theirs.memory, theirs.connections)),
            ("whether TLS or SASL is used", self.secured == other.secured),
        ];
        sections.iter().find(|(_, is_same)| !is_same).map(|(name, _)| *name)
    }
}

/// A setting that is well-formed and still cannot work.
struct Problem {
    /// As in `topics[0].value`.
    path: String,
    text: String,
}

type Result<T> = std::result::Result<T, Problem>;

fn problem<T>(path: impl Into<String>, text: impl Into<String>) -> Result<T> {
    Err(Problem { path: path.into(), text: text.into() })
}

/// A setting that may be left out, or left empty.
type Optional<T> = Option<Scalar<T>>;

fn given<T>(setting: Optional<T>) -> Option<T> {
    setting.map(|Scalar(value)| value)
}

#[cfg(test)]
mod tests;
