//! `trust` and `untrust`.

use holdpen_manager::saved::{ProjectFile, SavedPolicies};
use holdpen_manager::{HostEnvironment, StateHome};
use holdpen_model::text::{encode, printable, show};
use holdpen_model::{Error, Result};
use serde_json::json;

use crate::attach::confirm;
use crate::print::{Printer, say};

pub fn project_file() -> Result<ProjectFile> {
    Ok(ProjectFile::find(&StateHome::from_environment()?, &HostEnvironment::of_this_process()?))
}

/// It tells the user of a project's file that is not among them.
pub fn saved_policies(home: &StateHome) -> Result<SavedPolicies> {
    let saved = SavedPolicies::find(home, &HostEnvironment::of_this_process()?)?;
    saved.notice.iter().for_each(|notice| say(notice));
    Ok(saved)
}

pub fn trust(is_sure: bool, printer: Printer) -> Result<i32> {
    let file = project_file()?;
    let (bytes, text) = file.review()?;
    if !printer.json {
        // Blank lines could push a rule off the screen.
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        let lines: Vec<String> =
            lines.map(|line| format!("  {}", printable(&line.replace('\t', "  ")))).collect();
        printer.result(&(), || format!("{}:\n{}", show(&file.path), lines.join("\n")))?;
        if !is_sure
            && !confirm(&format!("Use these {} lines for every `holdpen run` in this project?", lines.len()))
        {
            return Err(Error::failed("it was not trusted"));
        }
    }
    file.trust(&bytes)?;
    let result = json!({ "file": encode(&file.path), "trusted": true, "policy": text });
    printer.result(&result, || format!("Trusted {}, until its text changes", show(&file.path)))
}

pub fn untrust(printer: Printer) -> Result<i32> {
    let file = project_file()?;
    let state = if file.untrust()? { "is no longer trusted" } else { "was not trusted" };
    printer.result(&json!({ "file": encode(&file.path), "trusted": false }), || {
        format!("{} {state}", show(&file.path))
    })
}
