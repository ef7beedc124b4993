//! `schemagate run`

use std::path::PathBuf;

use super::service::Service;
use crate::config::{Config, Flags};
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

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = match args.config {
        Some(path) => Config::load(&path)?,
        None => Config::from_flags(args.flags)?,
    };
    Service::start(config, Upstream::Kafka, None).await?.run().await
}
