//! The engine in a WSL distribution, by way of `wsl.exe`.

use std::path::{Path, PathBuf};
use std::process::Command;

use holdpen_model::backend::Backend;
use holdpen_model::policy::Policy;
use holdpen_model::text::{decode, encode, printable};
use holdpen_model::{Error, Result};

use crate::Place;
use crate::launcher::{Launcher, Tool, output};

pub const PROGRAM: &str = "wsl.exe";

pub struct Wsl {
    tool: Tool,
    distribution: String,
    engine: PathBuf,
}

/// Its own words are UTF-16, unless this variable says otherwise.
fn call(tool: &Tool, arguments: &[&str]) -> Command {
    let mut command = tool.command(arguments);
    command.env_remove("WSL_UTF8");
    command
}

pub fn own_words(bytes: &[u8]) -> String {
    encoding_rs::UTF_16LE.decode(bytes).0.into_owned()
}

/// The one that is named, or else the first, which is WSL's default.
pub fn find_distribution(policy: &Policy) -> Result<String> {
    let listed = output(&mut call(&Tool::find(PROGRAM, policy)?, &["--list", "--quiet"]))?;
    // Without any, it prints advice and fails.
    let text = if listed.status.success() { own_words(&listed.stdout) } else { String::new() };
    let installed: Vec<&str> = text
        .lines()
        .map(str::trim)
        .filter(|name| !name.is_empty() && !name.starts_with("docker-desktop"))
        .collect();
    let named = policy.settings.placement.distribution.as_deref();
    match (installed.iter().find(|name| named.is_none_or(|named| name.eq_ignore_ascii_case(named))), named) {
        (Some(name), _) => Ok((*name).to_owned()),
        (None, Some(named)) if !installed.is_empty() => Err(Error::unavailable(format!(
            "WSL has no distribution named {named}; choose from {}",
            printable(&installed.join(", "))
        ))),
        (None, _) => Err(Error::unavailable(format!(
            "WSL has no distribution; install one with `wsl --install` ({})",
            crate::alternatives(Backend::Wsl)
        ))),
    }
}

pub fn ask(policy: &Policy, program: &str, arguments: &[&str]) -> Result<String> {
    let distribution = policy.settings.placement.distribution.as_deref().unwrap_or_default();
    let said = output(
        call(&Tool::find(PROGRAM, policy)?, &["--distribution", distribution, "--exec", program])
            .args(arguments),
    )?;
    Ok(String::from_utf8_lossy(&said.stdout).into_owned())
}

/// A Windows path as Linux sees it. One that is Linux's already stays as it is.
pub fn linux_path(path: &str, distribution: Option<&str>) -> Result<String> {
    if path.starts_with('/') {
        return Ok(path.into());
    }
    let slashed = path.replace('\\', "/");
    let plain = slashed
        .strip_prefix("//?/UNC")
        .map_or_else(|| slashed.trim_start_matches("//?/").to_owned(), |rest| format!("/{rest}"));
    let is_ours = |server: &str, share: &str| {
        ["wsl$", "wsl.localhost"].iter().any(|name| server.eq_ignore_ascii_case(name))
            && distribution.is_some_and(|own| own.eq_ignore_ascii_case(share))
    };
    let parts: Vec<&str> = plain.split('/').collect();
    let (top, rest) = match parts[..] {
        [drive, ref rest @ ..] if matches!(drive.as_bytes(), [letter, b':'] if letter.is_ascii_alphabetic()) => {
            (format!("/mnt/{}", drive[..1].to_ascii_lowercase()), rest)
        }
        ["", "", server, share, ref rest @ ..] if is_ours(server, share) => (String::new(), rest),
        _ => {
            let path = printable(path);
            return Err(Error::invalid(format!(
                "{path} is neither on a drive nor in the sandbox's distribution; copy it to one"
            )));
        }
    };
    let joined = rest.iter().filter(|name| !name.is_empty()).fold(top, |path, name| format!("{path}/{name}"));
    Ok(if joined.is_empty() { "/".into() } else { joined })
}

impl Wsl {
    pub fn new(place: &Place<'_>) -> Result<Self> {
        let policy = &place.sandbox.policy;
        let distribution = policy.settings.placement.distribution.clone().unwrap_or_default();
        let engine = (place.engine_file)()?;
        Ok(Self {
            tool: Tool::find(PROGRAM, policy)?,
            distribution,
            engine: holdpen_sys::disk::real_path(&engine).unwrap_or(engine),
        })
    }
}

impl Launcher for Wsl {
    fn backend(&self) -> Backend {
        Backend::Wsl
    }

    fn translate(&self, path: &Path) -> Result<PathBuf> {
        linux_path(&encode(path), Some(&self.distribution)).map(|path| decode(&path).into())
    }

    fn command(&self) -> Result<Command> {
        let mut command = call(&self.tool, &["--distribution", &self.distribution, "--cd", "/", "--exec"]);
        command.arg(self.translate(&self.engine)?).arg(crate::WORD);
        Ok(command)
    }
}

#[cfg(test)]
mod tests {
    use super::linux_path;

    #[test]
    fn windows_paths_are_spelt_as_the_distribution_sees_them() {
        for (windows, linux) in [
            (r"C:\Users\Zoë\my project", "/mnt/c/Users/Zoë/my project"),
            (r"d:/work\app\", "/mnt/d/work/app"),
            (r"C:\", "/mnt/c"),
            (r"\\?\C:\long", "/mnt/c/long"),
            (r"\\wsl$\Ubuntu\home\me", "/home/me"),
            (r"\\wsl.localhost\ubuntu", "/"),
            (r"\\?\UNC\wsl.localhost\Ubuntu\srv", "/srv"),
            (r"/home/a\b", r"/home/a\b"),
        ] {
            assert_eq!(linux_path(windows, Some("Ubuntu")).as_deref(), Ok(linux));
        }
    }

    #[test]
    fn what_it_cannot_see_is_refused() {
        for path in [r"\\server\share\file", r"\\wsl$\Debian\home", "C:relative", "relative", "é:"] {
            assert!(linux_path(path, Some("Ubuntu")).is_err(), "{path}");
        }
    }
}
