//! `snapshot`, `diff` and `undo`.

use holdpen_manager::{ChangeKind, Difference, Manager, Snapshot, Undo};
use holdpen_model::Result;
use holdpen_model::text::printable;
use holdpen_model::units::Unit;

use crate::args::{DiffArgs, UndoArgs};
use crate::print::{Printer, say, warn};

const MOST_SHOWN: usize = 20;

pub fn snapshot(manager: &Manager, id: &str, printer: Printer) -> Result<i32> {
    let taken = manager.snapshot(&manager.find(id)?)?;
    warn_of_gaps(&taken);
    let size = |bytes| Unit::Size(1).format(bytes);
    printer.result(&taken, || {
        format!(
            "Took a snapshot of {} files, {}, of which {} is new",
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

pub fn diff(manager: &Manager, args: &DiffArgs, printer: Printer) -> Result<i32> {
    let all =
        manager.diff(&manager.find(&args.id)?, &args.paths, args.patch || !(printer.json || args.names))?;
    printer.result(&all, || {
        let list = all.iter().filter(|_| !args.patch).map(line);
        let patches = all
            .iter()
            .filter_map(|one| one.patch.as_ref())
            .flat_map(|patch| patch.split_terminator('\n'))
            .map(harmless);
        let gap = (!args.patch && all.iter().any(|one| one.patch.is_some())).then(String::new);
        list.chain(gap).chain(patches).collect::<Vec<_>>().join("\n")
    })
}

fn line(one: &Difference) -> String {
    let change = match one.change {
        ChangeKind::Added => "added",
        ChangeKind::Modified => "modified",
        ChangeKind::Deleted => "deleted",
    };
    let notes = [
        one.renamed_from.as_ref().map(|from| format!("was {from}")),
        one.target.as_ref().map(|target| format!("a link to {}", printable(target))),
        one.modes.as_ref().map(|[old, new]| format!("mode {old} to {new}")),
        matches!(one.what, "special" | "unreadable").then(|| one.what.into()),
        one.by_user.then(|| "changed while no command ran".into()),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join("; ");
    let notes = if notes.is_empty() { notes } else { format!("  ({notes})") };
    format!("{change:9}{}{}{notes}", one.path, if one.what == "folder" { "/" } else { "" })
}

/// A tab, and a carriage return at the end, can hide nothing, and a patch needs them.
fn harmless(line: &str) -> String {
    let text = line.strip_suffix('\r').unwrap_or(line);
    text.split('\t').map(printable).collect::<Vec<_>>().join("\t") + &line[text.len()..]
}

pub fn undo(
    manager: &Manager,
    UndoArgs { id, paths, force, redo }: UndoArgs,
    printer: Printer,
) -> Result<i32> {
    let sandbox = manager.find(&id)?;
    let undone = manager.undo(&sandbox, &Undo { paths, force, redo })?;
    undone.kept.iter().take(MOST_SHOWN).for_each(|kept| say(&format!("kept {}: {}", kept.path, kept.reason)));
    printer.result(&undone, || match (undone.restored.len(), undone.kept.len()) {
        (0, 0) => "Nothing that the sandbox changed is left to take back".into(),
        (restored, kept) if redo => format!("Restored {restored} paths, and kept {kept}"),
        (restored, kept) => format!(
            "Restored {restored} paths, and kept {kept}; `holdpen undo {:.8} --redo` takes that back",
            sandbox.id
        ),
    })?;
    Ok(i32::from(!undone.kept.is_empty()))
}
