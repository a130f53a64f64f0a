//! Picks, out of all the programs that were started, the commands that someone asked for.
//!
//! Those are a sandbox's own commands, the lines that an agent gives to a shell, and what a script or a person starts
//! from a shell. What these start in turn is left to the log.

use std::collections::HashMap;

use holdpen_model::command::CommandRecord;
use holdpen_model::sandbox::Sandbox;
use holdpen_model::shell_lines::{given_to_a_shell, is_shell, unwrapped};
use holdpen_model::text::command_line;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::counted::{Counted, MOST_LISTED};

/// One command line.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RanCommand {
    /// Without the lines that an agent wraps round it.
    pub command: String,
    /// The number of the sandbox's own command that it is, or that has started it.
    pub command_id: u64,
    /// Whether it was started from within that command.
    pub is_inner: bool,
    /// Known only for a sandbox's own command that has ended.
    pub exit_code: Option<i32>,
    /// How often that command has started it.
    pub count: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Start<'a> {
    command_id: u64,
    pid: u32,
    parent: Option<u32>,
    /// What its process ran until then.
    #[serde(borrow)]
    program: std::borrow::Cow<'a, str>,
    missing: bool,
}

#[derive(Deserialize)]
struct Words {
    argv: Vec<String>,
}

enum Role {
    /// An agent or one of its helpers. With `shows_children`, each program that it starts is listed.
    Asker { shows_children: bool },
    /// A shell that was given this line, or the program that has taken its place.
    Line(Option<String>),
}

pub struct Commands {
    agents: Vec<String>,
    records: HashMap<u64, CommandRecord>,
    /// By the command's number and the process's id.
    processes: HashMap<(u64, u32), Role>,
    /// The first process of each command, once it has been seen.
    first: HashMap<u64, u32>,
    listed: Counted<RanCommand>,
}

impl Commands {
    pub fn new(sandbox: &Sandbox, records: Vec<CommandRecord>) -> Self {
        Self {
            agents: sandbox.policy.settings.agent.programs.clone(),
            records: records.into_iter().map(|record| (record.command_id, record)).collect(),
            processes: HashMap::new(),
            first: HashMap::new(),
            listed: Counted::new(),
        }
    }

    pub fn take_execute(&mut self, details: &str) {
        let command_id = serde_json::from_str::<Start<'_>>(details).unwrap_or_default().command_id;
        if let Some(CommandRecord { command, exit_code, .. }) = self.records.remove(&command_id) {
            self.listed.entry(&command_id.to_string(), || RanCommand {
                command,
                command_id,
                is_inner: false,
                exit_code,
                count: 1,
            });
        }
    }

    pub fn take_spawn(&mut self, details: &str) {
        let Ok(Start { command_id, pid, parent, program, missing: false }) = serde_json::from_str(details)
        else {
            return;
        };
        let is_first = *self.first.entry(command_id).or_insert(pid) == pid;
        let parent = parent.and_then(|parent| self.processes.get(&(command_id, parent)));
        let is_shown = match parent {
            Some(Role::Asker { shows_children }) if !is_first => {
                *shows_children && (self.agents.is_empty() || is_shell(&program))
            }
            _ if is_first => false,
            _ => return drop(self.processes.remove(&(command_id, pid))),
        };
        let Ok(Words { argv }) = serde_json::from_str(details) else { return };
        let (line, earlier) = (given_to_a_shell(&argv), self.processes.remove(&(command_id, pid)));
        let is_new = earlier.is_none();
        let role = match (line, earlier) {
            // The command's own line says what its shell starts, but one of those may be an agent.
            (_, None) if is_first => Role::Asker { shows_children: line.is_none() },
            (Some(line), earlier) => {
                let line = unwrapped(self.agents.last().map_or("", String::as_str), line);
                let is_repeat = matches!(&earlier, Some(Role::Line(own)) if *own == line);
                line.iter().filter(|_| !is_repeat).for_each(|line| self.list(command_id, line));
                Role::Line(line)
            }
            (None, Some(role)) => role,
            (None, None) => {
                Role::Asker { shows_children: argv.first().is_some_and(|name| self.is_agent(name)) }
            }
        };
        if is_shown && is_new && line.is_none() {
            self.list(command_id, &command_line(&argv));
        }
        if self.processes.len() < MOST_LISTED * 100 {
            self.processes.insert((command_id, pid), role);
        }
    }

    fn is_agent(&self, program: &str) -> bool {
        self.agents.iter().any(|agent| program.rsplit('/').next() == Some(agent))
    }

    fn list(&mut self, command_id: u64, line: &str) {
        let new =
            || RanCommand { command: line.into(), command_id, is_inner: true, exit_code: None, count: 0 };
        if let Some(one) = self.listed.entry(&format!("{command_id} {line}"), new) {
            one.count += 1;
        }
    }

    pub fn is_cut(&self) -> bool {
        self.listed.is_cut
    }

    pub fn finish(self) -> Vec<RanCommand> {
        self.listed.items
    }
}
