//! The proxy with everything around it, as `run` and `demo` start it.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, bail};
use axum::Router;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::admin;
use crate::config::{Config, Registry};
use crate::kafka::Cluster;
use crate::proxy::{self, Proxy};
use crate::registry::builtin::{self, Builtin};
use crate::registry::{Cache, Confluent, Source};
use crate::telemetry::{Observer, Telemetry};
use crate::wire::api::Upstream;

pub struct Service {
    /// None of them ends.
    tasks: JoinSet<()>,
}

impl Service {
    /// Takes its ports first, so that a clash shows at once, and returns when it is ready.
    pub async fn start(config: Config, upstream: Upstream, observer: Option<Observer>) -> anyhow::Result<Self> {
        let mut service = Self { tasks: JoinSet::new() };
        let telemetry = Arc::new(Telemetry::new(observer));
        let cluster = Arc::new(Cluster::new(config.bootstrap, upstream));
        let (source, stored): (Arc<dyn Source>, _) = match config.registry {
            Registry::Confluent { url, credentials, requests_per_second } => {
                (Arc::new(Confluent::new(url, credentials, requests_per_second)?), None)
            }
            Registry::Builtin { address, writer } => {
                let registry = Arc::new(Builtin::new(cluster.clone()));
                service
                    .serve_http(address, builtin::router(registry.clone(), writer))
                    .context("the built-in registry")?;
                (registry.clone(), Some(registry))
            }
        };
        let cache = Cache::new(source, telemetry.clone());
        let proxy = Proxy::bind(config.proxy, cluster, cache.clone(), telemetry.clone())?;

        let awaited = Arc::new(Mutex::new(Some("waiting for a broker to answer")));
        let not_ready = {
            let (awaited, proxy) = (awaited.clone(), proxy.clone());
            move || awaited.lock().map(str::to_owned).or_else(|| proxy.unserved())
        };
        service.serve_http(config.admin, admin::router(telemetry, not_ready)).context("the admin endpoint")?;

        proxy.start().await?;
        if let Some(registry) = stored {
            *awaited.lock() = Some("reading the built-in registry's topic");
            registry.open().await?;
        }
        *awaited.lock() = None;
        tracing::info!(bootstrap = %proxy.bootstrap_address(), admin = %config.admin, "ready");
        service.tasks.spawn(async move { proxy.follow_brokers().await });
        service.tasks.spawn(async move { cache.sweep().await });
        Ok(service)
    }

    /// Returns only if a part has failed.
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.tasks.join_next().await.transpose()?;
        bail!("a part of the service stopped")
    }

    fn serve_http(&mut self, address: SocketAddr, router: Router) -> anyhow::Result<()> {
        let listener = proxy::listen(address)?;
        self.tasks.spawn(async { _ = axum::serve(listener, router).await });
        Ok(())
    }
}
