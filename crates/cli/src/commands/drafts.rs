//! `learn` and `import`.

use std::io::Write;

use holdpen_manager::drafts::{self, Learner, PolicyDraft};
use holdpen_manager::saved::ProjectFile;
use holdpen_manager::{HostEnvironment, Manager};
use holdpen_model::text::{encode, show};
use holdpen_model::{Context, Error, Result};
use serde_json::json;

use super::execute::{OneRun, run_once};
use super::{outcome, trust};
use crate::args::{Destination, ImportArgs, LearnArgs};
use crate::attach::confirm;
use crate::print::{Printer, say, warn};

pub fn learn(LearnArgs { argv, from, save, to, policy }: LearnArgs, printer: Printer) -> Result<i32> {
    to.check()?;
    let project = (save || (from.is_none() && to.output.is_none())).then(trust::project_file).transpose()?;
    project.as_ref().map(ProjectFile::trusted_text).transpose()?;
    let deliver = |draft: &PolicyDraft| match &project {
        Some(file) => add_to(file, draft, from.is_some(), printer),
        None => to.deliver(draft, printer),
    };
    if let Some(id) = &from {
        let manager = Manager::open()?;
        return deliver(&manager.learn_from(&manager.find(id)?, project.as_ref())?);
    }
    let (mut sources, mut learner) = (policy.sources()?, None);
    Learner::adjust(&mut sources)?;
    let mut start = |ticket: String| Learner::start(ticket).map(|started| learner = Some(started));
    // A file of its own must hold all that the command needs.
    let one = OneRun { sources, argv, report: None, forks: false, uses_saved_policy: project.is_some() };
    let (sandbox, ran, said) = run_once(one, printer, Some(&mut start))?;
    let status =
        if printer.json { ran.result.exit_code } else { outcome::conclude(&ran, false, said, printer)? };
    let learner = learner.ok_or_else(|| Error::failed("nothing was learnt"))?;
    let mut draft = learner.finish(&Manager::open()?, &sandbox, project.as_ref())?;
    draft.notes.extend(
        (status != 0)
            .then(|| format!("The command failed with status {status}, so it may need more than this.")),
    );
    deliver(&draft).map(|_| i32::from(status != 0))
}

/// It `asks` first where the rules come from a command that nobody has vouched for.
fn add_to(file: &ProjectFile, draft: &PolicyDraft, asks: bool, printer: Printer) -> Result<i32> {
    let (text, name) = (draft.to_toml(), show(&file.path));
    if draft.is_empty() {
        draft.notes.iter().for_each(|note| warn(note));
        say(&format!("there is nothing to add to {name}"));
    } else {
        text.lines()
            .filter(|line| !line.is_empty() && !printer.json)
            .for_each(|line| say(&format!("  {line}")));
        if asks && !printer.json && !confirm(&format!("Add this to {name}?")) {
            return Err(Error::failed("nothing was added"));
        }
        draft.add_to(file)?;
        say(&format!("added that to {name}, which `holdpen run` uses from now on"));
    }
    printer.result(&json!({ "policy": text, "file": encode(&file.path), "notes": draft.notes }), String::new)
}

pub fn import(ImportArgs { file, to }: ImportArgs, printer: Printer) -> Result<i32> {
    to.check()?;
    let folders = HostEnvironment::of_this_process()?.folders;
    to.deliver(
        &drafts::import(&file.unwrap_or_else(|| folders.home.join(".srt-settings.json")), &folders)?,
        printer,
    )
}

impl Destination {
    /// Before any long work.
    fn check(&self) -> Result<()> {
        let Some(file) = &self.output else { return Ok(()) };
        if file.symlink_metadata().is_ok() && (!self.force || file.is_dir()) {
            return Err(Error::invalid(format!(
                "{} exists; choose another name, or replace a file with --force",
                show(file)
            )));
        }
        self.draft_beside(file).map(drop)
    }

    fn draft_beside(&self, file: &std::path::Path) -> Result<tempfile::NamedTempFile> {
        tempfile::Builder::new()
            .make_in(std::path::Path::new(".").join(file).with_file_name(""), |path| {
                std::fs::File::create_new(path)
            })
            .cannot(format_args!("write {}", show(file)))
    }

    fn deliver(&self, draft: &PolicyDraft, printer: Printer) -> Result<i32> {
        let text = draft.to_toml();
        if let Some(file) = &self.output {
            // By rename, since the command may have put a link there.
            let mut new = self.draft_beside(file)?;
            new.write_all(text.as_bytes())
                .and_then(|()| Ok(new.persist(file)?))
                .cannot(format_args!("write {}", show(file)))?;
            draft.notes.iter().for_each(|note| warn(note));
            match file.ends_with("holdpen.toml") {
                true => say(&format!("wrote {}; to read and trust it: holdpen trust", show(file))),
                false => say(&format!("wrote {0}; read it, and use it with --policy {0}", show(file))),
            }
        }
        let result =
            json!({ "policy": text, "file": self.output.as_ref().map(encode), "notes": draft.notes });
        printer.result(&result, || {
            if self.output.is_some() { String::new() } else { text.trim_end().to_owned() }
        })
    }
}
