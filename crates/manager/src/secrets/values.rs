//! Reads a secret's value from its source. No message here repeats one.

use std::process::Stdio;
use std::time::Duration;

use holdpen_model::policy::{Format, Hook, Policy, SecretSource};
use holdpen_model::text::printable;
use holdpen_model::{Context, Error, Result};
use holdpen_sys::{child, files, programs};

use super::given;
use crate::{HostEnvironment, Sandbox};

const LONGEST: usize = 16 << 10;
/// A password manager may wait for its user.
const PATIENCE: Duration = Duration::from_secs(60);

/// A shorter value could stand in a path or a line by chance.
const SHORTEST_SOUGHT: usize = 8;

fn holds(source: &SecretSource, value: &str) -> bool {
    value.len() >= SHORTEST_SOUGHT
        && match source {
            SecretSource::File(file) => file.to_string().contains(value),
            SecretSource::Command(hook) => hook.line.contains(value),
            SecretSource::Given => false,
        }
}

fn stored_value() -> Error {
    Error::invalid(
        "its value stands in its own --secret-command or --secret-file, where it would be stored; export it, and use --secret alone",
    )
}

impl HostEnvironment {
    /// Before a policy is stored. In double quotes, a shell has put the value into the flag.
    pub(crate) fn check_secret_sources(&self, policy: &Policy) -> Result<()> {
        let is_exposed = |(name, source): &(&String, &SecretSource)| {
            self.variable(name).and_then(|value| value.to_str()).is_some_and(|value| holds(source, value))
        };
        let exposed = policy.settings.secret_sources.iter().find(is_exposed);
        exposed.map_or(Ok(()), |(name, _)| Err(stored_value().within(format_args!("the secret {name}"))))
    }

    /// `None` for a variable that is not set.
    pub(super) fn secret_value(&self, sandbox: &Sandbox, name: &str) -> Result<Option<String>> {
        let source = sandbox.policy.settings.secret_sources.get(name);
        let bytes = match source {
            None if self.variable(name).is_none() => return Ok(None),
            None => Ok(self.variable(name).unwrap_or_default().as_encoded_bytes().to_vec()),
            Some(SecretSource::File(file)) if file.ancestors().any(files::lies_in(sandbox.policy.permissions.writable_paths())) => {
                Err(Error::invalid(format!("{file} lies in a writable grant, which snapshots and forks copy; move it out")))
            }
            Some(SecretSource::File(file)) => files::read_regular(file, 4 * LONGEST as u64).cannot(format_args!("read {file}")),
            Some(SecretSource::Command(hook)) => self.output_of(hook, sandbox),
            Some(SecretSource::Given) => given::of(&sandbox.id).0.remove(name).map(String::into_bytes).ok_or_else(|| {
                Error::invalid("it was given to a process that has ended, or to another; give it again in `secretValues`")
            }),
        };
        let value = bytes.and_then(|bytes| match Format::text_of(&bytes)?.trim() {
            "" => Err(Error::invalid("it is empty; give it a value")),
            text if text.len() > LONGEST || text.contains(char::is_control) => {
                Err(Error::invalid("it must fit into a header; give it one line of at most 16 KiB"))
            }
            text if text.trim_start_matches("export ").starts_with(&format!("{name}=")) => {
                Err(Error::invalid(format!("it starts with `{name}=`; give the value alone")))
            }
            text if source.is_some_and(|source| holds(source, text)) => Err(stored_value()),
            text => Ok(text.to_owned()),
        });
        value.map(Some).map_err(|error| error.within(format_args!("the secret {name}")))
    }

    fn output_of(&self, Hook { line, folder }: &Hook, sandbox: &Sandbox) -> Result<Vec<u8>> {
        // A command could have put any program into a folder that it may write, such as an active `.venv/bin`.
        let is_exposed = files::lies_in(sandbox.policy.permissions.writable_paths());
        let search_path = self.paths_in("PATH").filter(|path| !path.ancestors().any(&is_exposed));
        let search_path =
            std::env::join_paths(search_path.chain([child::system_programs()])).cannot("build its PATH")?;
        let mut command = child::shell(line);
        command.env("PATH", search_path).stdin(Stdio::null()).current_dir(if folder.is_dir() {
            folder
        } else {
            &*self.folders.home
        });
        let output = programs::output_within(&mut command, PATIENCE).cannot("run its command")?;
        let said = String::from_utf8_lossy(&output.stderr);
        match output.status.success() {
            true => Ok(output.stdout),
            false => Err(Error::invalid(format!(
                "its command has failed ({}), so try it by hand: {:.300}",
                output.status,
                printable(said.trim().lines().last().unwrap_or_default())
            ))),
        }
    }
}
