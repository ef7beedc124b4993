//! `schemagate demo`: the real proxy and registry, in front of librdkafka's in-process cluster.

mod story;

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::Context;
use rdkafka::mocking::MockCluster;

use super::service::Service;
use crate::config::{ADMIN_PORT, Config, Flags, LISTEN_PORT, REGISTRY_PORT};
use crate::gate::rules::Action;
use crate::gate::{Decision, Outcome};
use crate::registry::builtin;
use crate::wire::addresses::Address;
use crate::wire::api::Upstream;

const BROKERS: u16 = 3;
const TOPIC: &str = "orders";
/// Violations that are shown for one batch.
const SHOWN_MAX: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this long, not on Ctrl-C
    #[arg(long, value_name = "N")]
    seconds: Option<u64>,
    /// Where clients bootstrap [default: 127.0.0.1:19092, or the next free port]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// Send one record to a demo that is running, and exit
    #[arg(long, value_name = "TEXT", conflicts_with = "seconds")]
    send: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if let Some(text) = args.send {
        let delivered =
            story::send(&args.listen.unwrap_or(loopback(LISTEN_PORT)), "you", TOPIC, &[text.into()]).await?;
        say(if delivered { "accepted" } else { "refused: the demo shows why" });
        return Ok(());
    }
    let listen = args.listen.map_or_else(|| free_ports(LISTEN_PORT, BROKERS + 2), Ok)?;
    let (admin, registry) = (free_ports(ADMIN_PORT, 1)?, free_ports(REGISTRY_PORT, 1)?);
    let cluster = MockCluster::new(BROKERS.into())?;
    for topic in [TOPIC, builtin::TOPIC] {
        cluster.create_topic(topic, 1, BROKERS.into())?;
    }
    let config = Config::from_flags(Flags {
        bootstrap: cluster
            .bootstrap_servers()
            .split(',')
            .map(str::parse)
            .collect::<Result<_, _>>()
            .map_err(anyhow::Error::msg)?,
        registry: Some("builtin".into()),
        topics: vec!["*".parse().map_err(anyhow::Error::msg)?],
        action: Some(Action::Reject),
        listen: Some(listen.clone()),
        advertise: None,
        admin: Some(admin.clone()),
        registry_address: Some(registry.clone()),
    })?;
    let mut service = Service::start(config, Upstream::Mock, Some(Box::new(show))).await?;

    say(&format!(
        "schemagate is guarding an in-process Kafka cluster.

  bootstrap.servers    {listen}
  schema.registry.url  http://{registry}
  metrics              http://{admin}/metrics"
    ));
    let good_record = story::tell(&listen, &registry).await?;
    say(&invitation(&listen, &good_record, args.seconds.is_none()));
    tokio::time::timeout(args.seconds.map_or(Duration::MAX, Duration::from_secs), service.failure())
        .await
        .map_or(Ok(()), Err)
}

fn invitation(listen: &Address, good_record: &[u8], stays_up: bool) -> String {
    let program = std::env::args().next().unwrap_or_default();
    let program = shlex::try_quote(&program).unwrap_or("schemagate".into());
    let escape =
        |&byte: &u8| if byte.is_ascii_alphabetic() { char::from(byte).into() } else { format!("\\{byte:03o}") };
    let good_record: String = good_record.iter().map(escape).collect();
    format!(
        r#"
Now try one from another terminal. Its verdict will appear here.

  {program} demo --listen {listen} --send '{{"id": 7}}'

Any Kafka client can join. With kcat, a bad record and a good one:

  echo '{{"id": 7}}' | kcat -b {listen} -t {TOPIC} -P
  printf '{good_record}' | kcat -b {listen} -t {TOPIC} -P
{}"#,
        if stays_up { "\nPress Ctrl-C to stop.\n" } else { "" }
    )
}

fn show(decision: &Decision, client_id: &str) {
    let Some(guard) = decision.guard.as_ref().filter(|_| decision.broker_agreed()) else { return };
    for violation in guard.findings.explained.iter().take(SHOWN_MAX) {
        say(&format!("  refused   [{client_id}] {violation}"));
    }
    for (_, records) in decision.outcomes().filter(|(outcome, _)| *outcome == Outcome::Accepted) {
        let versions = guard.findings.versions.iter().map(|(used, _)| format!(", {} v{}", used.subject, used.version));
        let plural = if records == 1 { "" } else { "s" };
        say(&format!(
            "  accepted  {records} record{plural} for {}{}",
            guard.topic.escape_debug(),
            versions.collect::<String>()
        ));
    }
}

/// Unlike `println!`, it does not panic once the reader has gone.
fn say(text: &str) {
    _ = writeln!(std::io::stdout(), "{text}");
}

/// The first of `count` free ports in a row, so that the demo runs beside whatever else is up.
fn free_ports(preferred: u16, count: u16) -> anyhow::Result<Address> {
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let first = (preferred..preferred + 1000).find(|&first| (first..first + count).all(is_free));
    first.map(loopback).with_context(|| format!("no port near {preferred} is free"))
}

fn loopback(port: u16) -> Address {
    Address { host: Ipv4Addr::LOCALHOST.to_string(), port }
}
