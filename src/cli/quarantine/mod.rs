//! `schemagate quarantine`

mod list;
mod replay;
mod show;

use super::access::Access;
use super::output::{Conclusion, Output};
use crate::audit::shelf::Choice;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count a topic's entries by reason, field and producer
    #[command(after_help = "Example:
  schemagate quarantine list --config schemagate.yaml orders")]
    List(Common),
    /// Show entries, decoded as far as they can be, with the failing path marked
    Show(show::Args),
    /// Judge entries again, and send those that now pass to their partition
    Replay(replay::Args),
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    access: Access,
    /// The guarded topic, not its quarantine
    topic: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    choice: Choice,
}

pub async fn run(command: Command) -> anyhow::Result<Conclusion> {
    match command {
        Command::List(args) => list::run(args).await.map(|()| Conclusion::Conforms),
        Command::Show(args) => show::run(args).await.map(|()| Conclusion::Conforms),
        Command::Replay(args) => replay::run(args).await,
    }
}
