//! Carries the user's own git settings into the sandbox, apart from credentials. So git gives the same result inside.

use std::fs;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use holdpen_backends::Tool;
use holdpen_model::backend::{Backend, Machine, WorkspaceKind};
use holdpen_model::command::Caller;
use holdpen_model::git_config::{self, carried};
use holdpen_model::rules::credential;
use holdpen_model::{OrLog, RawPath};
use holdpen_sys::files::read_regular;

use crate::denials::is_denied;
use crate::{HostEnvironment, Sandbox};

const BEGIN: &str = "# holdpen keeps the next lines\n";
const END: &str = "# end of holdpen's lines\n";
/// A file of its own, since `git config --global` would edit its sections in place.
const CARRIED: &str = ".gitconfig-host";
const LARGEST_FILE: u64 = 1 << 20;
/// A repository's settings may be a FIFO.
const PATIENCE: Duration = Duration::from_secs(3);

type Settings = Vec<(String, String)>;

/// Writes the settings into the private home, and lends the files that they name. They come first in the file there,
/// so that what is set inside the sandbox wins.
pub fn bring(caller: &mut Caller, home_store: &Path, sandbox: &Sandbox, host_env: &HostEnvironment) {
    if sandbox.backend() == Backend::None {
        return;
    }
    let (home, is_local) =
        (&host_env.folders.home, sandbox.backend().workspace_kind() == WorkspaceKind::InPlace);
    let mut settings = Settings::new();
    for (key, name) in [("core.excludesfile", "git/ignore"), ("core.attributesfile", "git/attributes")] {
        let usual = host_env.config_folder().join(name);
        settings
            .extend(usual.to_str().filter(|_| usual.is_file()).map(|path| (key.to_owned(), path.to_owned())));
    }
    settings.extend(in_force(sandbox, host_env, &mut caller.warnings));
    let has_agent = sandbox.policy.permissions.ssh_agent;
    let key = has_agent.then(|| signing_key(&settings, home)).flatten();
    let mut settings = carried::select(settings, has_agent, key);
    for (key, value) in settings.iter_mut().filter(|(key, _)| carried::names_a_file(key)) {
        let path = expand(value, home);
        let is_harmless = holdpen_sys::disk::real_path(&path)
            .is_ok_and(|real| credential(&real).is_none() || real.ends_with("allowed_signers"));
        if path.is_absolute() && is_harmless && is_local {
            *value = path.to_string_lossy().into_owned();
            caller.tool_paths.push(RawPath(path));
        } else if path.is_absolute() && is_local && path.exists() {
            let path = RawPath(path);
            caller.warnings.push(format!("git's {key} is left out, since its name suggests a secret; to allow it, add --allow-read {path}"));
        }
    }
    // An image has programs of its own.
    settings.retain(|(key, _)| {
        sandbox.backend().machine() == Machine::Host || !carried::names_a_convenience(key)
    });
    let (block, file) = (carried::spell(&settings), home_store.join(".gitconfig"));
    if !is_local {
        caller.settings_files.extend((!settings.is_empty()).then(|| (RawPath::new("/etc/gitconfig"), block)));
    } else if (!settings.is_empty() || file.exists())
        && let Err(cause) = replace(&home_store.join(CARRIED), &block)
            .and_then(|()| put_first(&file, &format!("{BEGIN}[include]\n\tpath = {CARRIED}\n{END}")))
    {
        caller.warnings.push(format!(
            "your git settings are not in force, since {} cannot be written: {cause}; remove it",
            RawPath(file)
        ));
    }
}

fn expand(value: &str, home: &Path) -> PathBuf {
    value.strip_prefix("~/").map_or_else(|| value.into(), |rest| home.join(rest))
}

/// Includes have conditions that only git can judge. Without any, reading the files gives the same, and sooner.
fn in_force(sandbox: &Sandbox, host_env: &HostEnvironment, warnings: &mut Vec<String>) -> Settings {
    let files = match host_env.variable("GIT_CONFIG_GLOBAL") {
        Some(file) => vec![file.into()],
        None => vec![host_env.config_folder().join("git/config"), host_env.folders.home.join(".gitconfig")],
    };
    let mut plain = Settings::new();
    for (file, text) in files.iter().filter_map(|file| Some((file, read_regular(file, LARGEST_FILE).ok()?))) {
        plain.extend(
            git_config::parse(&String::from_utf8_lossy(&text))
                .into_iter()
                .filter(|(key, _)| may_carry(sandbox, file, key)),
        );
    }
    if plain.iter().all(|(key, _)| !key.starts_with("include")) {
        return plain;
    }
    ask_git(sandbox, host_env).unwrap_or_else(|cause| {
        warnings.push(format!(
            "the files that your git settings include are left out: {cause}; try `git config --list`"
        ));
        plain
    })
}

/// Listing the settings obeys none of them.
fn ask_git(sandbox: &Sandbox, host_env: &HostEnvironment) -> io::Result<Settings> {
    let git = Tool::search("git", &sandbox.policy).ok_or_else(|| io::Error::other("git is not on PATH"))?;
    let (mut output, deadline) = (tempfile::tempfile()?, Instant::now() + PATIENCE);
    let mut command = git.command([
        "-c",
        "safe.directory=*",
        "config",
        "--list",
        "--includes",
        "--show-scope",
        "--show-origin",
        "--null",
    ]);
    if sandbox.origin.is_dir() {
        command.current_dir(&sandbox.origin);
    }
    let mut child = command
        .env("HOME", &host_env.folders.home)
        .stdout(output.try_clone()?)
        .stderr(Stdio::null())
        .spawn()?;
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if Instant::now() > deadline => child.kill().or_log("end git").unwrap_or_default(),
            None => {}
        }
        std::thread::sleep(Duration::from_micros(200));
    };
    status.success().then_some(()).ok_or_else(|| io::Error::other("git could not list them"))?;
    let mut listed = Vec::new();
    output.rewind().and_then(|()| output.take(4 * LARGEST_FILE).read_to_end(&mut listed))?;
    let listed = String::from_utf8_lossy(&listed);
    let words: Vec<&str> = listed.split('\0').collect();
    let of_the_user = |[scope, origin, setting]: &[&str; 3]| {
        let (key, value) = setting.split_once('\n').unwrap_or((setting, "true"));
        (*scope == "global" && may_carry(sandbox, origin.strip_prefix("file:")?.as_ref(), key))
            .then(|| (key.to_owned(), value.to_owned()))
    };
    Ok(words.as_chunks().0.iter().filter_map(of_the_user).collect())
}

/// Of a file that the policy denies, only the name and the e-mail come along, without which git cannot commit.
fn may_carry(sandbox: &Sandbox, file: &Path, key: &str) -> bool {
    key == "user.name" || key == "user.email" || !is_denied(&sandbox.policy, file)
}

/// The public half of the ssh key that signs, as git takes it without a file.
fn signing_key(settings: &Settings, home: &Path) -> Option<String> {
    let (_, named) = settings.iter().rfind(|(key, _)| key == "user.signingkey")?;
    if named.starts_with("key::") || named.starts_with("ssh-") {
        return Some(named.clone());
    }
    let path = expand(named, home);
    let public = if path.extension().is_some_and(|ending| ending == "pub") {
        path
    } else {
        path.with_added_extension("pub")
    };
    let text = String::from_utf8(read_regular(&public, 1 << 16).ok()?).ok()?;
    text.lines().next().filter(|line| !line.starts_with('-')).map(|line| format!("key::{line}"))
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
    replace(file, &[block, rest].concat())
}

fn replace(file: &Path, text: &str) -> io::Result<()> {
    if holdpen_sys::files::read_unlinked(file, LARGEST_FILE).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let draft = file.with_added_extension(holdpen_sys::random_uuid()?);
    let mut new = holdpen_sys::disk::with_mode(0o644).write(true).create_new(true).open(&draft)?;
    new.write_all(text.as_bytes()).and_then(|()| fs::rename(&draft, file))
}
