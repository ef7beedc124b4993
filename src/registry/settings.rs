//! Which registry there is, and opening it for reading.

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;

use super::builtin::Builtin;
use super::outside::{Api, Outside};
use super::{Answer, Credentials, Document, Outage, Reference, Source};
use crate::gate::IdQuery;
use crate::gate::rules::Dialect;
use crate::kafka::Cluster;

#[derive(Clone, PartialEq)]
pub enum Settings {
    Outside(Outside),
    /// With `writer`, only those credentials may register schemas.
    Builtin {
        address: SocketAddr,
        writer: Option<Credentials>,
    },
    /// Every rule has a schema file.
    None,
}

impl Settings {
    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Outside(Outside { api: Api::Apicurio(_), .. }) => Dialect::Apicurio,
            Self::Outside(Outside { api: Api::Glue { .. }, .. }) => Dialect::Glue,
            _ => Dialect::Confluent,
        }
    }
}

/// The registry as a source of schemas. It serves nothing, and waits only for the built-in one's topic.
pub async fn open(settings: &Settings, cluster: &Arc<Cluster>) -> anyhow::Result<Arc<dyn Source>> {
    Ok(match settings {
        Settings::Outside(outside) => outside.source(),
        Settings::Builtin { .. } => {
            let registry = Builtin::new(cluster.clone());
            registry.open().await?;
            Arc::new(registry)
        }
        Settings::None => Arc::new(NoRegistry),
    })
}

struct NoRegistry;

fn no_registry<T>() -> Result<T, Outage> {
    Err(Outage("the config has no `registry`".into()))
}

#[async_trait]
impl Source for NoRegistry {
    async fn schema(&self, _: &IdQuery) -> Answer<Document> {
        no_registry()
    }

    async fn versions(&self, _: &IdQuery, _: bool) -> Answer<Vec<(Arc<str>, i32)>> {
        no_registry()
    }

    async fn newest(&self, _: &str, _: usize) -> Result<Vec<Reference>, Outage> {
        no_registry()
    }

    async fn referenced(&self, _: &Reference) -> Answer<Document> {
        no_registry()
    }
}
