//! The flags of `snapshot`, `diff`, `undo`, `apply`, `learn` and `import`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgGroup, Args};

use super::PolicyArgs;

#[derive(Args)]
pub struct DiffArgs {
    pub id: String,
    /// Only beneath these, relative to the workspace
    pub paths: Vec<PathBuf>,
    /// Only the list, without patches
    #[arg(long)]
    pub names: bool,
    /// Only the patches, as `git apply` takes them; with --json, each change gets its own
    #[arg(long, conflicts_with = "names")]
    pub patch: bool,
    /// Compare with this snapshot, and not with the one that was taken or restored last
    #[arg(long, value_name = "NAME")]
    pub to: Option<String>,
    /// Compare a fork with what it was copied from: what `apply` would bring over
    #[arg(long, conflicts_with = "to")]
    pub fork: bool,
}

#[derive(Args)]
pub struct UndoArgs {
    pub id: String,
    /// Only beneath these, relative to the workspace
    pub paths: Vec<PathBuf>,
    /// Also where someone else has changed a path too
    #[arg(long)]
    pub force: bool,
    /// Take back the last `undo`
    #[arg(long, conflicts_with_all = ["paths", "force", "to"])]
    pub redo: bool,
    /// Go to this snapshot, and not to the one that was taken or restored last
    #[arg(long, value_name = "NAME")]
    pub to: Option<String>,
}

#[derive(Args)]
pub struct SnapshotArgs {
    pub id: String,
    /// Keep it under this name; without one, it replaces the last that has none
    #[arg(long)]
    pub name: Option<String>,
}

#[derive(Args)]
pub struct SnapshotsArgs {
    pub id: String,
    /// Delete this one first
    #[arg(long, value_name = "NAME")]
    pub delete: Option<String>,
}

#[derive(Args)]
pub struct ApplyArgs {
    pub id: String,
    /// Only beneath these, relative to the project; a protected file comes only if it is named
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Destination {
    /// Write the policy here, in place of printing it
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "output")]
    pub force: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).args(["argv", "from"]))]
pub struct LearnArgs {
    /// The program and its arguments; you must trust it. Without --output, what it needs is added to holdpen.toml
    #[arg(trailing_var_arg = true)]
    pub argv: Vec<OsString>,
    /// Propose additions from this sandbox's refusals, and run nothing
    #[arg(long, value_name = "ID", conflicts_with_all = ["profile", "policy", "allow_read", "allow_write", "allowed_hosts"])]
    pub from: Option<String>,
    /// Add those to the project's holdpen.toml, in place of printing them
    #[arg(long, conflicts_with = "output")]
    pub save: bool,
    #[command(flatten)]
    pub to: Destination,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

#[derive(Args)]
pub struct ImportArgs {
    /// srt's settings, Claude Code's settings.json or Codex's config.toml; by default ~/.srt-settings.json
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub to: Destination,
}
