//! The commands and their flags. Help and completions come from here.

mod audit;
mod placement;
mod policy;
mod snapshots;
mod usage;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use holdpen_model::units::Unit;

pub use audit::{AuditArgs, AuditCommand, AuditFormat, AuditQuery};
pub use policy::{Limit, PolicyArgs, env_rules};
pub use snapshots::{
    ApplyArgs, Destination, DiffArgs, ImportArgs, LearnArgs, SnapshotArgs, SnapshotsArgs, UndoArgs,
};

/// Runs the commands of AI agents so that they touch only what a policy allows, and records all they try.
#[derive(Parser)]
#[command(name = "holdpen", version, arg_required_else_help = true)]
#[command(after_help = "Start with:  holdpen run -- npm test\n\n\
    <ID> is a sandbox's name, its id, a unique start of its id, or `last`.")]
pub struct Cli {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: CliCommand,
}

// Building the flags of every command would be a sixth of the time that `run` takes.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum CliCommand {
    /// Run one command in a one-off sandbox, with this folder writable
    Run(Box<RunArgs>),
    /// Make a sandbox that lasts, with a workspace of its own
    Create(Box<CreateArgs>),
    /// Run a command, or open a shell, in a sandbox or beside a running `run`
    Exec(Box<ExecArgs>),
    /// List a sandbox's commands
    Ps(Id),
    /// Print the output of a detached command
    Logs {
        #[command(flatten)]
        of: CommandId,
        /// Go on until the command ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Wait for a detached command, and exit with its status
    Wait(CommandId),
    /// End a command and every process that it started
    Kill {
        #[command(flatten)]
        of: CommandId,
        /// Only send this signal to its process group, such as TERM or 15
        #[arg(short, long, value_parser = signal)]
        signal: Option<i32>,
    },
    /// List sandboxes
    List {
        /// The same as --status active
        #[arg(long, conflicts_with = "status")]
        active: bool,
        /// Only those with this status
        #[arg(long, value_parser = ["active", "suspended", "destroyed", "all"])]
        status: Option<String>,
        /// Also the one-off sandboxes of `run`; without it, only the table has those that are running
        #[arg(long)]
        runs: bool,
    },
    /// Show a sandbox's policy, its runtime and its protected files
    Info(Id),
    /// Add rules to a sandbox's policy; paths and hosts reach its running commands
    Allow(Box<ChangeArgs>),
    /// Take rules out of a sandbox's policy
    Revoke(Box<ChangeArgs>),
    /// Copy between the host and a workspace; write the sandbox's side as ID:PATH
    Cp { source: OsString, destination: OsString },
    /// Record what a sandbox's writable folders hold now
    Snapshot(SnapshotArgs),
    /// List a sandbox's snapshots, or delete one
    Snapshots(SnapshotsArgs),
    /// List what has changed since a sandbox's snapshot, or in a fork
    Diff(DiffArgs),
    /// Take back what a sandbox has changed since its snapshot
    Undo(UndoArgs),
    /// Make a new sandbox with a copy of another's files and policy
    Fork { id: String, name: String },
    /// Bring a fork's files and commits into the project; exits with 1 where some conflict
    Apply(ApplyArgs),
    /// Run a command that you trust, and write the policy that it needs
    Learn(Box<LearnArgs>),
    /// Turn the sandbox settings of srt, Claude Code or Codex into a policy
    Import(ImportArgs),
    /// Read this project's holdpen.toml, and have `run` use it
    Trust {
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    /// Have `run` leave out this project's holdpen.toml again
    Untrust,
    /// Show a sandbox's use against its limits, or change them
    Quota(Box<QuotaCommand>),
    /// End a sandbox's processes, and keep its files
    Stop(Id),
    /// Show a sandbox's risk score, and the findings behind it
    Monitor {
        id: String,
        /// Go on as they change, until the sandbox is destroyed
        #[arg(short, long)]
        follow: bool,
    },
    /// Let a sandbox that the monitor has suspended go on
    Resume(Id),
    /// Serve a web page, on loopback, that shows and controls every sandbox
    Console {
        /// Where; port 0 picks a free one
        #[arg(long, value_name = "127.0.0.1:PORT", default_value = "127.0.0.1:0")]
        listen: std::net::SocketAddr,
    },
    /// End a sandbox, remove its folders, and keep its log
    Destroy {
        id: String,
        /// Do not ask about a fork's changes that have not been applied
        #[arg(short, long)]
        yes: bool,
    },
    /// Sum up what a sandbox ran, changed and reached, and what it was refused
    Report {
        id: String,
        /// Markdown suits the summary of a CI job
        #[arg(long, value_enum, default_value = "text")]
        format: ReportFormat,
    },
    /// Show, export, verify or prune the log
    Audit(AuditArgs),
    /// Say whether a sandbox's policy allows an operation, and by which rule
    Why {
        id: String,
        /// Such as file:read, file:write, network:access or system:call
        #[arg(value_name = "TYPE")]
        kind: String,
        target: OsString,
    },
    /// List the requests that wait for an answer
    Pending { id: Option<String> },
    /// Say yes to a request, for its sandbox's life
    Approve {
        request: String,
        /// Only for the command that waits for it, or else for the next one
        #[arg(long)]
        once: bool,
    },
    /// Say no to a request
    Deny {
        request: String,
        /// Why, for the log
        #[arg(long, default_value = "a person denied it")]
        reason: String,
    },
    /// Answer JSON-RPC, for apps that embed sandboxes
    Serve(Box<ServeArgs>),
    /// Manage the tokens of `serve --listen` that each reach one owner's sandboxes
    #[command(subcommand)]
    Token(TokenCommand),
    /// Give an MCP client a sandbox, on standard input and output
    Mcp(Box<McpArgs>),
    /// List the profiles, or show the rules of one
    Profiles { name: Option<String> },
    /// Destroy the sandboxes, and remove the finished runs and the logs, that have long been unused
    Cleanup {
        /// How long is long
        #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = duration)]
        older_than: u64,
    },
    /// Show or set how much of the past is kept; finished runs beyond that are removed by themselves
    Retention {
        /// Such as 30d; `none` lifts it
        #[arg(long, value_name = "DURATION", value_parser = age)]
        age: Option<Limit>,
        /// Of logs, snapshots and the home folders of runs, such as 2g; `none` lifts it
        #[arg(long, value_name = "SIZE", value_parser = policy::limit(Unit::Size(1 << 20)))]
        size: Option<Limit>,
    },
    /// Show the state folder, and what takes its space
    Status,
    /// Check that this machine can run sandboxes, and say how to fix it
    Doctor {
        /// Only print the AppArmor profile that lets this program have user namespaces on Ubuntu
        #[arg(long)]
        apparmor_profile: bool,
    },
    /// Manage the database
    #[command(subcommand)]
    Db(DbCommand),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Make `chainlesschain` a link to holdpen, unless a program has that name
    Link {
        /// Where to put it; by default beside the `holdpen` on your PATH
        folder: Option<PathBuf>,
    },
    /// Write the man pages
    #[command(hide = true)]
    Manual { folder: PathBuf },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Markdown,
    Json,
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Make one, and print it; it cannot be shown again
    Create { owner: String },
    /// List their ids and owners
    List,
    /// End one by its id, or all of an owner's; that holds at once
    Revoke {
        #[arg(value_name = "ID|OWNER")]
        which: String,
    },
}

#[derive(Subcommand)]
pub enum DbCommand {
    /// Create or upgrade it; every other command does so too
    Init,
}

#[derive(Args)]
#[command(group = ArgGroup::new("where").required(true).multiple(true).args(["stdio", "socket", "listen", "e2b", "schema"]))]
pub struct ServeArgs {
    /// One message a line, on standard input and output; it ends with its input
    #[arg(long)]
    pub stdio: bool,
    /// One message a line, on a Unix socket that only you can use
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// HTTP and WebSocket at /rpc, behind $HOLDPEN_TOKEN or a token that is printed
    #[arg(long, value_name = "127.0.0.1:PORT")]
    pub listen: Option<std::net::SocketAddr>,
    /// E2B's API, for its own SDKs, on loopback; it prints the three variables to set
    #[arg(long, value_name = "127.0.0.1:PORT", num_args = 0..=1, default_missing_value = "127.0.0.1:0")]
    pub e2b: Option<std::net::SocketAddr>,
    /// Let --listen take any address, for a network that you trust; there is no TLS
    #[arg(long, requires = "listen")]
    pub cleartext: bool,
    /// Serve TLS with this chain of certificates, in PEM; --listen may then take any address
    #[arg(long, value_name = "FILE", requires_all = ["listen", "tls_key"], conflicts_with = "cleartext")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Serve /healthz and Prometheus's /metrics, without a token
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub metrics: Option<std::net::SocketAddr>,
    /// Whose sandboxes it makes and sees; '*' sees all
    #[arg(long, default_value = "rpc")]
    pub owner: String,
    /// Only print the JSON Schema of the methods and notifications
    #[arg(long, exclusive = true)]
    pub schema: bool,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

#[derive(Args)]
pub struct McpArgs {
    /// Keep the sandbox under this name; otherwise it is destroyed when the client leaves
    #[arg(long, conflicts_with = "sandbox")]
    pub name: Option<String>,
    /// Use this sandbox, with the policy that it has
    #[arg(long, value_name = "ID", exclusive = true)]
    pub sandbox: Option<String>,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

#[derive(Args)]
pub struct Id {
    pub id: String,
}

#[derive(Args)]
pub struct CommandId {
    pub id: String,
    /// The number that `exec --detach` printed
    pub command: u64,
}

#[derive(Args)]
pub struct RunArgs {
    /// The program and its arguments; by default that of an agent's profile
    #[arg(trailing_var_arg = true)]
    pub argv: Vec<OsString>,
    /// Also write the result to this file, as JSON without the streams
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Work on a private copy of the project, which stays untouched until `holdpen apply`
    #[arg(long)]
    pub fork: bool,
    /// Leave out the project's holdpen.toml and your own ~/.config/holdpen/policy.toml
    #[arg(long)]
    pub no_saved_policy: bool,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

#[derive(Args)]
#[command(group = ArgGroup::new("called").required(true).args(["agent_id", "name"]))]
pub struct CreateArgs {
    /// The sandbox's name
    pub agent_id: Option<String>,
    /// The same, as a flag
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

#[derive(Args)]
pub struct QuotaCommand {
    pub id: String,
    /// Count CPU time, connections, peaks, and storage outside its own folders from zero again
    #[arg(long)]
    pub reset: bool,
    #[command(flatten)]
    pub limits: policy::QuotaArgs,
}

#[derive(Args)]
pub struct ChangeArgs {
    pub id: String,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

#[derive(Args)]
#[command(group = ArgGroup::new("what").args(["line", "argv", "code", "file"]))]
pub struct ExecArgs {
    pub id: String,
    /// A shell line, in quotes
    pub line: Option<OsString>,
    /// A program and its arguments
    #[arg(last = true)]
    pub argv: Vec<OsString>,
    /// JavaScript, run by Node
    #[arg(long, value_name = "JS", allow_hyphen_values = true)]
    pub code: Option<OsString>,
    /// A host file, run by its #! line or its extension
    #[arg(long, value_name = "PATH")]
    pub file: Option<PathBuf>,
    /// Start here, relative to the workspace
    #[arg(long, value_name = "PATH")]
    pub cwd: Option<PathBuf>,
    /// Pass a variable to this command
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// End it after this long, such as 30s or 5m
    #[arg(long, value_name = "DURATION", value_parser = policy::limit(Unit::Milliseconds))]
    pub timeout: Option<Limit>,
    /// Print the command's number, and leave it running
    #[arg(short, long, requires = "what")]
    pub detach: bool,
}

impl Cli {
    /// Exits with 2 on a usage error.
    pub fn read(mut words: Vec<OsString>) -> Self {
        let first_word = words.iter().skip(1).position(|word| word != "--json").map(|index| index + 1);
        if let Some(index) = first_word.filter(|index| words[*index] == "sandbox") {
            words.remove(index);
        }
        Self::try_parse_from(words).unwrap_or_else(|error| usage::exit(error))
    }
}

fn duration(text: &str) -> holdpen_model::Result<u64> {
    Unit::Milliseconds.parse(text)
}

fn signal(text: &str) -> Result<i32, String> {
    use holdpen_sys::signals::{
        SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGUSR1, SIGUSR2,
    };
    let names = "HUP INT QUIT KILL USR1 USR2 TERM CONT STOP";
    let numbers = [SIGHUP, SIGINT, SIGQUIT, SIGKILL, SIGUSR1, SIGUSR2, SIGTERM, SIGCONT, SIGSTOP];
    let upper = text.to_uppercase();
    let named = names.split(' ').zip(numbers).find(|(name, _)| *name == upper.trim_start_matches("SIG"));
    let number =
        named.map(|(_, number)| number).or(text.parse().ok()).filter(|number| (1..=64).contains(number));
    number.ok_or_else(|| format!("write a number from 1 to 64, or one of {names}"))
}

/// What is older is deleted at once, so `5` must not be taken for milliseconds, nor `1m` for a minute.
fn age(text: &str) -> holdpen_model::Result<Limit> {
    let is_clear = text == "none" || (text.ends_with(['d', 'h', 's']) && !text.ends_with("ms"));
    let limit = Unit::Milliseconds.parse_limit(text).ok().filter(|_| is_clear);
    limit
        .map(Limit)
        .ok_or_else(|| holdpen_model::Error::invalid("write days or hours, such as 30d or 12h, or `none`"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_do_not_clash() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
