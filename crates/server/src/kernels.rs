//! Each sandbox's Jupyter kernel. It is a detached command, so it outlives the server, and the next one finds it.

use std::collections::BTreeMap;
use std::sync::Arc;

use holdpen_manager::{Job, Manager, Sandbox};
use holdpen_model::Result;
use holdpen_model::command::{CommandStatus, Wiring};
use parking_lot::Mutex;
use serde_json::json;

/// Its text comes on standard input, which keeps it out of the log and of `ps`. With `-I`, no file of the workspace
/// stands in for a module.
const ARGV: [&str; 5] =
    ["python3", "-I", "-c", "import json, sys; exec(json.loads(sys.stdin.buffer.readline()))", NAME];
const NAME: &str = "holdpen-kernel";
const PROGRAM: &str = include_str!("kernel.py");

/// By the sandbox's id, the command that was its kernel last.
#[derive(Default)]
pub struct Kernels(Mutex<BTreeMap<String, Arc<Mutex<Option<u64>>>>>);

impl Kernels {
    pub fn find(&self, manager: &Manager, id: &str) -> Result<Option<u64>> {
        running(manager, id, &mut self.slot(id).lock())
    }

    /// With whether it is new.
    pub fn find_or_start(&self, manager: &Manager, sandbox: &Sandbox) -> Result<(u64, bool)> {
        let slot = self.slot(&sandbox.id);
        let mut known = slot.lock();
        if let Some(command) = running(manager, &sandbox.id, &mut known)? {
            return Ok((command, false));
        }
        let wiring = Wiring { keeps_input: true, ..Wiring::default() };
        let job = Job { argv: ARGV.map(Into::into).into(), wiring, ..Job::default() };
        let command = manager.exec(sandbox, job, true)?.0.command_id;
        // If Python is missing, the command's result says so better.
        let _ = manager.feed(&sandbox.id, command, format!("{}\n", json!(PROGRAM)).as_bytes(), false);
        Ok((*known.insert(command), true))
    }

    pub fn forget(&self, id: &str) {
        self.0.lock().remove(id);
    }

    fn slot(&self, id: &str) -> Arc<Mutex<Option<u64>>> {
        Arc::clone(self.0.lock().entry(id.into()).or_default())
    }
}

fn running(manager: &Manager, id: &str, known: &mut Option<u64>) -> Result<Option<u64>> {
    if !known.is_some_and(|command| {
        manager.command(id, command).is_ok_and(|own| own.status == CommandStatus::Running)
    }) {
        manager.repair()?;
        let mut all = manager.commands(id)?.into_iter();
        let kernel = all
            .rfind(|own| own.status == CommandStatus::Running && own.detached && own.command.ends_with(NAME));
        *known = kernel.map(|own| own.command_id);
    }
    Ok(*known)
}
