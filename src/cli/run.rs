//! `schemagate run`

use std::path::PathBuf;

use futures_util::future::OptionFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::service::Service;
use crate::config::{Config, Flags, Watch};
use crate::wire::api::Upstream;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  schemagate run --config schemagate.yaml
  schemagate run --bootstrap 127.0.0.1:9092 --registry http://127.0.0.1:8081 --topics 'orders,payments.*'")]
pub struct Args {
    /// A YAML config file, in place of the other flags
    #[arg(long, value_name = "FILE", conflicts_with = "flags")]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(args: Args, stop: &CancellationToken) -> anyhow::Result<()> {
    // With flags there is nothing to reload, and SIGHUP must still not end it without a drain.
    let _hangups = signal(SignalKind::hangup())?;
    let mut watch = args.config.map(Watch::new).transpose()?;
    let config = watch.as_mut().map_or_else(|| Config::from_flags(args.flags), Watch::load)?;
    let Some(service) = stop.run_until_cancelled(Service::start(config, Upstream::Kafka, None)).await else {
        return Ok(());
    };
    let mut service = service?;
    loop {
        tokio::select! {
            failure = service.failure() => return Err(failure),
            Some(reloaded) = OptionFuture::from(watch.as_mut().map(next_config)) => service.reload(reloaded).await,
            () = stop.cancelled() => break,
        }
    }
    service.stop().await;
    Ok(())
}

async fn next_config(watch: &mut Watch) -> anyhow::Result<Config> {
    watch.change().await;
    watch.load()
}
