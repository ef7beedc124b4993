//! Registries that are reached over HTTP. The proxy only reads them.

mod access;
mod apicurio;
mod aws;
mod confluent;
mod glue;
mod http;

use std::sync::Arc;

pub use access::{Access, Login, Trust};
use apicurio::Apicurio;
pub use apicurio::Release;
use confluent::Confluent;
use glue::Glue;
use http::Http;
use reqwest::Url;
use sha2::{Digest, Sha256};

use super::Source;

#[derive(Clone)]
pub struct Outside {
    pub api: Api,
    /// Servers of one registry. There is at least one.
    pub urls: Vec<Url>,
    pub requests_per_second: u32,
    /// Whether its schemas are kept in Kafka too.
    pub is_stored: bool,
    pub access: Arc<Access>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Api {
    Confluent,
    Apicurio(Release),
    Glue { region: String, name: String },
}

impl Outside {
    pub fn source(&self) -> Arc<dyn Source> {
        let http = Http::new(self);
        match self.api.clone() {
            Api::Confluent => Arc::new(Confluent { http }),
            Api::Apicurio(release) => Arc::new(Apicurio { http, release }),
            Api::Glue { name, .. } => Arc::new(Glue { http, name }),
        }
    }

    /// Tells this registry from others whose proxies share a cluster. It leaves out the URL's login.
    pub fn fingerprint(&self) -> String {
        let place = match &self.api {
            Api::Glue { region, name } => &format!("{region}/{name}"),
            _ => self.urls[0].path().trim_end_matches('/'),
        };
        hex::encode(&Sha256::digest(format!("{} {place}", self.urls[0].origin().ascii_serialization()))[..8])
    }
}

/// Without `access`, which a reload may change.
impl PartialEq for Outside {
    fn eq(&self, other: &Self) -> bool {
        (&self.api, &self.urls, self.requests_per_second, self.is_stored)
            == (&other.api, &other.urls, other.requests_per_second, other.is_stored)
    }
}
