//! `snapshot`, `snapshots` and `undo`.

use std::cell::Cell;

use holdpen_manager::{Kept, Manager, MovedRef, Snapshot, Undo, Warning};
use holdpen_model::Result;
use holdpen_model::units::Unit;

use super::diff::ref_name;
use crate::args::{SnapshotArgs, SnapshotsArgs, UndoArgs};
use crate::attach::confirm;
use crate::print::{Printer, counted, say, table, warn};

const MOST_SHOWN: usize = 20;

pub fn snapshot(manager: &Manager, args: &SnapshotArgs, printer: Printer) -> Result<i32> {
    let sandbox = manager.find(&args.id)?;
    let taken = match &args.name {
        Some(name) => manager.snapshot_named(&sandbox, name),
        None => manager.snapshot(&sandbox),
    }?;
    warn_of_gaps(&taken);
    let size = |bytes| Unit::Size(1).format(bytes);
    printer.result(&taken, || {
        format!(
            "Took a snapshot of {} files, {}, which takes {} more of the disk",
            taken.files,
            size(taken.bytes),
            size(taken.new_bytes)
        )
    })
}

pub fn warn_of_gaps(taken: &Snapshot) {
    if let Some(first) = taken.left_out.first() {
        warn(&format!(
            "the snapshot lacks {} paths that cannot be read, such as {first}",
            taken.left_out.len()
        ));
    }
}

pub fn list(manager: &Manager, args: &SnapshotsArgs, printer: Printer) -> Result<i32> {
    let sandbox = manager.find(&args.id)?;
    args.delete.as_ref().map(|name| manager.delete_snapshot(&sandbox, name)).transpose()?;
    let all = manager.snapshots(&sandbox)?;
    printer.result(&all, || {
        let rows = all.iter().map(|own| {
            let (name, mark) =
                (own.name.as_deref().unwrap_or("(no name)"), if own.is_current { "current" } else { "" });
            [
                name.into(),
                own.taken_at.to_string(),
                own.files.to_string(),
                Unit::Size(1).format(own.bytes),
                mark.into(),
            ]
        });
        if all.is_empty() {
            "It has no snapshot".into()
        } else {
            table(["NAME", "TAKEN", "FILES", "SIZE", ""], rows)
        }
    })
}

pub fn undo(
    manager: &Manager,
    UndoArgs { id, paths, force, redo, to }: UndoArgs,
    printer: Printer,
) -> Result<i32> {
    let (sandbox, said) = (manager.find(&id)?, Cell::new(0));
    let consent = |warning: Warning<'_>| {
        warn(warning.text);
        said.set(said.get() + 1);
        !warning.is_final || printer.json || confirm("Go on?")
    };
    let undone = manager.undo_asking(&sandbox, &Undo { paths, force, redo, to }, &consent)?;
    undone.warnings.iter().skip(said.get()).for_each(|warning| warn(warning));
    say_each("kept", &undone.kept);
    printer.result(&undone, || {
        let (restored, kept) = (counted(undone.restored.len(), "path"), undone.kept.len());
        let summary = match undone.restored.is_empty() && undone.refs.is_empty() {
            true if kept == 0 => "Nothing that the sandbox changed is left to take back".into(),
            false if !redo => format!(
                "Restored {restored}, and kept {kept}; `holdpen undo {:.8} --redo` takes that back",
                sandbox.id
            ),
            _ => format!("Restored {restored}, and kept {kept}"),
        };
        moves(&undone.refs).chain([summary]).collect::<Vec<_>>().join("\n")
    })?;
    Ok(i32::from(!undone.kept.is_empty()))
}

pub fn say_each(word: &str, all: &[Kept]) {
    for Kept { path, reason, .. } in all.iter().take(MOST_SHOWN) {
        say(&format!("{word} {path}: {reason}"));
    }
    if all.len() > MOST_SHOWN {
        say(&format!("and {} more, which --json lists", all.len() - MOST_SHOWN));
    }
}

pub fn moves(refs: &[MovedRef]) -> impl Iterator<Item = String> {
    let value = |value: &String| value.strip_prefix("ref: ").map_or_else(|| format!("{value:.10}"), ref_name);
    let line = move |MovedRef { name, from, to, .. }: &MovedRef| match (
        from.as_ref().map(value),
        to.as_ref().map(value),
    ) {
        (Some(from), Some(to)) => format!("Moved {} from {from} to {to}", ref_name(name)),
        (None, to) => format!("Made {} at {}", ref_name(name), to.unwrap_or_default()),
        (Some(from), None) => format!("Deleted {}, which was at {from}", ref_name(name)),
    };
    refs.iter().take(MOST_SHOWN).map(line)
}
