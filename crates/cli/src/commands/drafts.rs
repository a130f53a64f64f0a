//! `learn` and `import`.

use std::io::Write;

use holdpen_manager::drafts::{Learner, PolicyDraft, import_srt};
use holdpen_manager::{HostEnvironment, Manager};
use holdpen_model::text::{encode, show};
use holdpen_model::{Context, Error, Result};
use serde_json::json;

use super::{execute, outcome};
use crate::args::{Destination, ImportArgs, LearnArgs};
use crate::print::{Printer, say, warn};

pub fn learn(LearnArgs { argv, from, to, policy }: LearnArgs, printer: Printer) -> Result<i32> {
    to.check()?;
    if let Some(id) = from {
        let manager = Manager::open()?;
        return to.deliver(&manager.learn_from(&manager.find(&id)?)?, printer);
    }
    let (mut sources, mut learner) = (policy.sources()?, None);
    Learner::adjust(&mut sources)?;
    let mut start = |ticket: String| Learner::start(ticket).map(|started| learner = Some(started));
    let (sandbox, ran, said) = execute::run_once(sources, argv, None, false, printer, Some(&mut start))?;
    let status = if printer.json { ran.result.exit_code } else { outcome::conclude(&ran, said, printer)? };
    let mut draft =
        learner.ok_or_else(|| Error::failed("nothing was learnt"))?.finish(&Manager::open()?, &sandbox)?;
    draft.notes.extend(
        (status != 0)
            .then(|| format!("The command failed with status {status}, so it may need more than this.")),
    );
    to.deliver(&draft, printer).map(|_| i32::from(status != 0))
}

pub fn import(ImportArgs { file, to }: ImportArgs, printer: Printer) -> Result<i32> {
    to.check()?;
    let folders = HostEnvironment::of_this_process()?.folders;
    to.deliver(
        &import_srt(&file.unwrap_or_else(|| folders.home.join(".srt-settings.json")), &folders)?,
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
            say(&format!("wrote {0}; read it, and use it with --policy {0}", show(file)));
        }
        let result =
            json!({ "policy": text, "file": self.output.as_ref().map(encode), "notes": draft.notes });
        printer.result(&result, || {
            if self.output.is_some() { String::new() } else { text.trim_end().to_owned() }
        })
    }
}
