//! The config file, or the flags of `run`, into each module's own settings.

mod explain;
mod file;
mod flags;
mod resolve;
mod scalar;

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, anyhow};
pub use flags::Flags;
use reqwest::Url;
pub use resolve::{ADMIN_PORT, LISTEN_PORT, REGISTRY_PORT};
use scalar::Scalar;

use crate::proxy;
use crate::registry::Credentials;
use crate::wire::addresses::Address;

pub struct Config {
    pub bootstrap: Vec<Address>,
    pub proxy: proxy::Settings,
    pub admin: SocketAddr,
    pub registry: Registry,
}

pub enum Registry {
    Confluent {
        url: Url,
        credentials: Option<Credentials>,
        requests_per_second: u32,
    },
    /// With `writer`, only those credentials may register schemas.
    Builtin {
        address: SocketAddr,
        writer: Option<Credentials>,
    },
}

/// A setting that is well-formed and still cannot work.
struct Problem {
    /// As in `topics[0].value`.
    path: String,
    text: String,
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        Self::parse(&text).map_err(|error| anyhow!("{}, {error}", path.display()))
    }

    /// An error starts with its line.
    pub fn parse(text: &str) -> Result<Self, String> {
        let file: file::File = serde_yaml::from_str(text).map_err(|error| explain::malformed(&error))?;
        file.resolve().map_err(|problem| explain::problem(&problem, text))
    }

    pub fn from_flags(flags: Flags) -> anyhow::Result<Self> {
        flags
            .into_file()
            .map_err(anyhow::Error::msg)?
            .resolve()
            .map_err(|Problem { path, text }| anyhow!("{}: {text}", Flags::name_for(&path)))
    }
}

/// A setting that may be left out, or left empty.
type Optional<T> = Option<Scalar<T>>;

#[cfg(test)]
mod tests;
