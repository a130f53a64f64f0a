//! The flags of `audit`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use holdpen_model::audit::Action;
use holdpen_model::time::Timestamp;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct AuditArgs {
    #[command(subcommand)]
    pub command: Option<AuditCommand>,
    #[command(flatten)]
    pub query: AuditQuery,
}

#[derive(Args)]
pub struct AuditQuery {
    /// Without one, the entries of every sandbox
    pub id: Option<String>,
    /// Only the last so many
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Only these actions, such as file-write or spawn
    #[arg(long, value_delimiter = ',')]
    pub action: Vec<Action>,
    /// Only what was refused
    #[arg(long)]
    pub denied: bool,
    /// Only since this time, or for this long, such as 10m
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub since: Option<Timestamp>,
    /// Go on as entries come, until the sandbox is destroyed
    #[arg(short, long)]
    pub follow: bool,
    /// Export; an unfiltered jsonl export can be verified
    #[arg(long)]
    pub format: Option<AuditFormat>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum AuditFormat {
    Jsonl,
    Csv,
}

#[derive(Subcommand)]
pub enum AuditCommand {
    /// Check the hash chain and its signed head, and name the first bad entry
    Verify {
        id: Option<String>,
        /// Check this export in place of the database
        #[arg(long, conflicts_with = "id")]
        file: Option<PathBuf>,
        /// The public key of the machine that made the export; by default this one's
        #[arg(long, requires = "file")]
        key: Option<String>,
    },
    /// Print the public key that verifies this machine's exports
    Key,
    /// Remove old entries, and leave the rest verifiable
    #[command(group = ArgGroup::new("which").required(true).args(["keep", "before"]))]
    Prune {
        id: Option<String>,
        /// Keep the last so many of each sandbox
        #[arg(long, value_name = "N")]
        keep: Option<u64>,
        /// Remove those before this time, or older than this, such as 30d
        #[arg(long, value_name = "WHEN", value_parser = moment)]
        before: Option<Timestamp>,
    },
}

fn moment(text: &str) -> holdpen_model::Result<Timestamp> {
    if text.contains(['-', ':']) {
        return text.parse();
    }
    super::duration(text).map(|span| Timestamp::now().before(Duration::from_millis(span)))
}
