//! The proxy with everything around it, as `run` and `demo` start it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, anyhow, bail};
use axum::Router;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::admin;
use crate::config::{Config, Fixed};
use crate::kafka::Cluster;
use crate::proxy::{self, Proxy};
use crate::quarantine::Quarantine;
use crate::registry::builtin::{self, Builtin};
use crate::registry::{self, Cache, Settings, Source, Store};
use crate::telemetry::{Observer, Telemetry};
use crate::wire::api::Upstream;

pub struct Service {
    /// None of them ends.
    tasks: JoinSet<()>,
    fixed: Fixed,
    certificates: Vec<(String, Duration)>,
    proxy: Arc<Proxy>,
    cluster: Arc<Cluster>,
    source: Arc<dyn Source>,
    store: Option<Arc<Store>>,
    quarantine: Arc<Quarantine>,
    telemetry: Arc<Telemetry>,
    /// Why it is not ready.
    awaited: Arc<Mutex<Option<&'static str>>>,
}

impl Service {
    /// Takes its ports first, so that a clash shows at once, and returns when it is ready.
    pub async fn start(config: Config, upstream: Upstream, observer: Option<Observer>) -> anyhow::Result<Self> {
        let (Config { fixed, live, security, hash, certificates }, mut tasks) = (config, JoinSet::new());
        let telemetry = Arc::new(Telemetry::new(observer));
        let cluster = Arc::new(Cluster::new(fixed.bootstrap.clone(), upstream, security));
        telemetry.metrics.show_config(&hash, &certificates);
        let (source, stored): (Arc<dyn Source>, _) = match fixed.registry.clone() {
            Settings::Builtin { address, writer } => {
                let registry = Arc::new(Builtin::new(cluster.clone()));
                serve_http(&mut tasks, address, builtin::router(registry.clone(), writer))
                    .context("the built-in registry")?;
                (registry.clone(), Some(registry))
            }
            settings => (registry::open(&settings, &cluster).await?, None),
        };
        let cache = Cache::new(source.clone(), telemetry.clone());
        let store = match &fixed.registry {
            Settings::Outside(outside) if outside.is_stored => {
                Some(Store::new(cluster.clone(), cache.clone(), &outside.fingerprint()))
            }
            _ => None,
        };
        let quarantine = Arc::new(Quarantine::new(cluster.clone()));
        quarantine.ledger.set_wanted(live.rules.any_quarantines());
        let proxy = Proxy::bind(
            fixed.proxy.clone(),
            live,
            cluster.clone(),
            cache.clone(),
            quarantine.clone(),
            telemetry.clone(),
        )?;

        let awaited = Arc::new(Mutex::new(Some("waiting for a broker to answer")));
        let shown = awaited.clone();
        let not_ready = move || shown.lock().map(str::to_owned);
        serve_http(&mut tasks, fixed.admin, admin::router(telemetry.clone(), not_ready))
            .context("the admin endpoint")?;

        let nodes = proxy.find_brokers().await?;
        // Before any client is served, since a stream that has cuts must never pass as it is.
        *awaited.lock() = Some("reading the ledger");
        if upstream == Upstream::Kafka {
            tasks.spawn(quarantine.ledger.open().await?);
        }
        if let Some(store) = &store {
            *awaited.lock() = Some("reading the schemas of the last run");
            store.restore().await;
            tasks.spawn(store.clone().follow());
        }
        proxy.start(nodes)?;
        if let Some(registry) = stored {
            *awaited.lock() = Some("reading the built-in registry's topic");
            registry.open().await?;
        }
        *awaited.lock() = None;
        tracing::info!(bootstrap = %proxy.bootstrap_address(), admin = %fixed.admin, "ready");
        let following = proxy.clone();
        tasks.spawn(async move { following.follow_brokers().await });
        tasks.spawn(async move { cache.sweep().await });
        Ok(Self { tasks, fixed, certificates, proxy, cluster, source, store, quarantine, telemetry, awaited })
    }

    /// Waits for a part to fail.
    pub async fn failure(&mut self) -> anyhow::Error {
        self.tasks
            .join_next()
            .await
            .and_then(Result::err)
            .map_or_else(|| anyhow!("a part of the service stopped"), Into::into)
    }

    /// Puts a config in force, all of it or none.
    pub async fn reload(&mut self, loaded: anyhow::Result<Config>) {
        let applicable = async { self.approve(loaded?).await }.await;
        let metrics = &self.telemetry.metrics;
        metrics.last_reload_failed.set(applicable.is_err().into());
        match applicable {
            Ok(Config { fixed, live, security, hash, certificates }) => {
                if let Settings::Outside(outside) = fixed.registry {
                    self.source.use_access(outside.access);
                }
                self.quarantine.ledger.set_wanted(live.rules.any_quarantines());
                self.proxy.live.store(Arc::new(live));
                self.cluster.security.store(Arc::new(security));
                metrics.show_config(&hash, &certificates);
                self.certificates = certificates;
                metrics.reloads.inc();
                tracing::info!(hash, "reloaded the config");
            }
            Err(error) => {
                metrics.failed_reloads.inc();
                tracing::error!(error = format!("{error:#}"), "cannot reload the config; the old one stays in force");
            }
        }
    }

    async fn approve(&self, config: Config) -> anyhow::Result<Config> {
        if let Some(setting) = self.fixed.difference(&config.fixed) {
            bail!("a change to {setting} needs a restart");
        }
        let now = UNIX_EPOCH.elapsed()?;
        if let Some((setting, _)) =
            config.certificates.iter().find(|new| new.1 < now && !self.certificates.contains(new))
        {
            bail!("the new certificate of `{setting}` has expired");
        }
        self.cluster.try_out(&config.security).await?;
        Ok(config)
    }

    pub async fn stop(self) {
        *self.awaited.lock() = Some("stopping");
        tracing::info!("stopping");
        let still_busy = self.proxy.drain().await;
        if let Some(store) = &self.store {
            store.close().await;
        }
        match still_busy {
            0 => tracing::info!("stopped"),
            connections => tracing::warn!(connections, "stopped with connections still busy"),
        }
    }
}

fn serve_http(tasks: &mut JoinSet<()>, address: SocketAddr, router: Router) -> anyhow::Result<()> {
    let listener = proxy::listen(address)?;
    tasks.spawn(async { _ = axum::serve(listener, router).await });
    Ok(())
}
