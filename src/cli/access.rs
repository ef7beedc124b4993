//! How the commands that read topics reach the brokers and the registry.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::audit::Auditor;
use crate::config::{Config, Files};
use crate::kafka::Cluster;
use crate::registry::{self, Cache};
use crate::telemetry::Telemetry;
use crate::wire::api::Upstream;

#[derive(clap::Args)]
pub struct Access {
    /// The proxy's config file. The proxy need not be running
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

impl Access {
    pub async fn open(&self) -> anyhow::Result<Auditor> {
        let Config { fixed, live, security, .. } = Config::load(&self.config, &mut Files::beside(&self.config))?;
        let cluster = Arc::new(Cluster::new(fixed.bootstrap.clone(), Upstream::Kafka, security));
        cluster.discover().await.context("no broker answers")?;
        let source = registry::open(&fixed.registry, &cluster).await?;
        // It draws only on a terminal.
        let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} records, {eta} left")?;
        let progress = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
        let cache = Cache::new(source, Arc::new(Telemetry::new(None)));
        Ok(Auditor { cluster, cache, rules: live.rules, usual_rule: fixed.usual_rule(), progress })
    }
}
