//! Carries over the settings of another sandbox. Where the two differ, the stricter rule is written.

mod claude;
mod codex;
mod rules;
mod srt;

use std::path::Path;

use holdpen_model::policy::{Folders, Format};
use holdpen_model::text::show;
use holdpen_model::{Error, Result};
use serde_json::Value;

use super::PolicyDraft;
use crate::sources::read_document;

const KNOWN: &str = "`import` reads srt's settings, Claude Code's settings.json and Codex's config.toml";

pub fn import(file: &Path, folders: &Folders) -> Result<PolicyDraft> {
    let carry_over = || {
        let bytes = read_document(file)?;
        let (document, text): (Value, _) = (Format::parse_file(file, &bytes)?, Format::text_of(&bytes)?);
        let is_json = text.trim_start().starts_with('{');
        let rules = match () {
            () if is_json && claude::recognises(&document) => claude::read(&text, file, folders)?,
            () if is_json && srt::recognises(&document) => srt::read(&text)?,
            () if !is_json && codex::recognises(&document) => codex::read(&text, folders)?,
            () => {
                return Err(Error::invalid(format!(
                    "it has no sandbox rules, or is in no format that holdpen knows; {KNOWN}"
                )));
            }
        };
        rules.into_draft(format!("Imported from {}", show(file)), folders)
    };
    carry_over().map_err(|error| error.within(show(file)))
}
