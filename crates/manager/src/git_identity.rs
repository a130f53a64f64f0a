//! Carries the user's git name and e-mail into a private home folder, and nothing else of their settings.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use globset::GlobBuilder;
use holdpen_model::OrLog;
use holdpen_model::backend::WorkspaceKind;
use holdpen_model::git_config;

use crate::{HostEnvironment, Sandbox};

const BEGIN: &str = "# holdpen keeps the next lines\n";
const END: &str = "# end of holdpen's lines\n";
const LARGEST_FILE: u64 = 1 << 20;
/// As deep as git follows.
const MOST_INCLUDES: usize = 10;

#[derive(Default)]
struct Identity {
    name: Option<String>,
    email: Option<String>,
}

/// The block comes first in the file, so that a name set inside the sandbox wins.
pub fn seed(home_store: &Path, sandbox: &Sandbox, host_env: &HostEnvironment) {
    if sandbox.backend().workspace_kind() == WorkspaceKind::InPlace
        && let Some(block) = settings(&sandbox.origin, host_env)
    {
        // Where a command has put something else in the file's place, git says that it lacks a name.
        put_first(&home_store.join(".gitconfig"), &block)
            .or_log("write the user's name to the sandbox's .gitconfig");
    }
}

pub fn settings(project: &Path, host_env: &HostEnvironment) -> Option<String> {
    let home = &host_env.folders.home;

    let files = match host_env.variable("GIT_CONFIG_GLOBAL") {
        Some(file) => vec![file.into()],
        None => vec![host_env.config_folder().join("git/config"), home.join(".gitconfig")],
    };
    let mut identity = Identity::default();
    for file in files {
        identity.read(&file, home, project, MOST_INCLUDES);
    }
    identity.block()
}

impl Identity {
    fn read(&mut self, file: &Path, home: &Path, project: &Path, includes_left: usize) {
        let Ok(bytes) = holdpen_sys::files::read_regular(file, LARGEST_FILE) else { return };
        let expand = |path: &str| path.strip_prefix("~/").map_or_else(|| path.into(), |rest| home.join(rest));
        for (key, value) in git_config::parse(&String::from_utf8_lossy(&bytes)) {
            let condition = key.strip_prefix("includeif.gitdir").and_then(|rest| rest.strip_suffix(".path"));
            let condition = condition.and_then(|condition| condition.split_once(':'));
            let applies = |(case, pattern)| is_within(project, &expand(pattern), pattern, case == "/i");
            match key.as_str() {
                "user.name" => self.name = Some(value),
                "user.email" => self.email = Some(value),
                _ if includes_left > 0 && (key == "include.path" || condition.is_some_and(applies)) => {
                    self.read(
                        &file.with_file_name("").join(expand(&value)),
                        home,
                        project,
                        includes_left - 1,
                    );
                }
                _ => {}
            }
        }
    }

    fn block(&self) -> Option<String> {
        let line = |(key, value): (&str, &Option<String>)| {
            let value = value.as_ref()?.replace('\\', r"\\").replace('"', "\\\"");
            Some(format!("\t{key} = \"{value}\"\n"))
        };
        let lines: String =
            [("name", &self.name), ("email", &self.email)].into_iter().filter_map(line).collect();
        (!lines.is_empty()).then(|| format!("{BEGIN}[user]\n{lines}{END}"))
    }
}

/// git's `gitdir:` condition: a relative pattern matches anywhere, and a final `/` matches all beneath.
fn is_within(project: &Path, expanded: &Path, written: &str, ignores_case: bool) -> bool {
    let pattern = Path::new("**").join(expanded).join(if written.ends_with('/') { "**" } else { "" });
    let pattern = pattern.to_string_lossy();
    let mut glob = GlobBuilder::new(pattern.trim_end_matches('/'));
    let Ok(glob) = glob.literal_separator(true).case_insensitive(ignores_case).build() else { return false };
    let matcher = glob.compile_matcher();
    project.ancestors().any(|up| matcher.is_match(up.join(".git")))
}

/// An earlier command may have left a link or a FIFO there, so neither is followed or waited for.
fn put_first(file: &Path, block: &str) -> io::Result<()> {
    let text = match holdpen_sys::files::read_unlinked(file, LARGEST_FILE) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => String::new(),
        old => String::from_utf8(old?).map_err(io::Error::other)?,
    };
    if text.starts_with(BEGIN) && !text.contains(END) || text.starts_with(block) {
        return Ok(());
    }
    let rest = text.strip_prefix(BEGIN).and_then(|own| own.split_once(END)).map_or(&*text, |(_, rest)| rest);
    let draft = file.with_added_extension(uuid::Uuid::new_v4().to_string());
    let mut new = holdpen_sys::disk::with_mode(0o644).write(true).create_new(true).open(&draft)?;
    new.write_all([block, rest].concat().as_bytes()).and_then(|()| fs::rename(&draft, file))
}
