//! The commands. They wire the other modules together.

mod access;
#[cfg(feature = "demo")]
mod demo;
mod output;
mod quarantine;
mod run;
mod scan;
mod service;
mod validate;

use std::io::{IsTerminal, stderr};
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{Parser, Subcommand, ValueEnum};
use output::Conclusion;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;

/// For the 1,000 levels that a schema or a payload may nest. Only what is used becomes resident.
const STACK_BYTES: usize = 8 << 20;
const DOES_NOT_CONFORM: u8 = 1;
const COULD_NOT_RUN: u8 = 2;

/// A Kafka proxy that checks every produced record against its registered schema
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// [default: text on a terminal, json elsewhere]
    #[arg(long, global = true, env = "SCHEMAGATE_LOG_FORMAT", ignore_case = true, help_heading = "Logging")]
    log_format: Option<LogFormat>,
    /// off, error, warn or info [default: info for run, error in the demo, else warn]
    #[arg(long, global = true, env = "SCHEMAGATE_LOG_LEVEL", value_name = "LEVEL", help_heading = "Logging")]
    log_level: Option<LevelFilter>,
}

#[derive(Subcommand)]
enum Command {
    /// Try it out, with no Kafka, Java or Docker
    #[cfg(feature = "demo")]
    Demo(demo::Args),
    /// Run the proxy, from a config file or from flags
    Run(run::Args),
    /// Check payload files against a schema file, and explain each failure
    Validate(validate::Args),
    /// Report what a topic holds: its versions, and what the rules would refuse
    Scan(scan::Args),
    /// Inspect quarantined records, and send those that now pass to their topic
    #[command(subcommand)]
    Quarantine(quarantine::Command),
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub fn main() -> ExitCode {
    let Cli { command, log_format, log_level } = Cli::parse();
    let usual_level = match command {
        #[cfg(feature = "demo")]
        Command::Demo(_) => LevelFilter::ERROR,
        Command::Run(_) => LevelFilter::INFO,
        _ => LevelFilter::WARN,
    };
    start_logging(log_format, log_level.unwrap_or(usual_level));
    match execute(command) {
        Ok(Conclusion::Conforms) => ExitCode::SUCCESS,
        Ok(Conclusion::DoesNotConform) => ExitCode::from(DOES_NOT_CONFORM),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}

fn execute(command: Command) -> anyhow::Result<Conclusion> {
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    let ended = runtime.block_on(async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let stop = CancellationToken::new();
        let work = async {
            let interrupted = || Err(anyhow!("interrupted"));
            match command {
                #[cfg(feature = "demo")]
                Command::Demo(args) => stop.run_until_cancelled(demo::run(args)).await.unwrap_or(Ok(()))?,
                Command::Run(args) => run::run(args, &stop).await?,
                // On a thread of the runtime, for its stack.
                Command::Validate(args) => {
                    let validating = async { tokio::task::spawn_blocking(|| validate::run(args)).await? };
                    return stop.run_until_cancelled(validating).await.unwrap_or_else(interrupted);
                }
                Command::Scan(args) => {
                    return stop.run_until_cancelled(scan::run(args)).await.unwrap_or_else(interrupted);
                }
                Command::Quarantine(command) => {
                    return stop.run_until_cancelled(quarantine::run(command)).await.unwrap_or_else(interrupted);
                }
            }
            Ok(Conclusion::Conforms)
        };
        // The first signal asks for an orderly end, and the second does not wait for it.
        let signals = async {
            for _ in 0..2 {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
                stop.cancel();
            }
        };
        tokio::select! {
            ended = work => ended,
            () = signals => Ok(Conclusion::Conforms),
        }
    });
    runtime.shutdown_background();
    ended
}

fn start_logging(format: Option<LogFormat>, level: LevelFilter) {
    let on_terminal = stderr().is_terminal();
    let logs = tracing_subscriber::fmt().with_writer(stderr).with_max_level(level).with_target(false);
    match format.unwrap_or(if on_terminal { LogFormat::Text } else { LogFormat::Json }) {
        LogFormat::Text => logs.with_ansi(on_terminal).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}
