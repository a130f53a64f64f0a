//! `diff`: the project's files first, then its commits. What builds and agents write for themselves takes a line a folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use holdpen_manager::{ChangeKind, Commit, Difference, Manager};
use holdpen_model::Result;
use holdpen_model::rules::is_output_folder;
use holdpen_model::text::{printable, show};

use crate::args::DiffArgs;
use crate::print::{Printer, counted};

/// A folder of outputs with more changes is summed up.
const MOST_OUTPUTS: usize = 10;

pub fn diff(manager: &Manager, args: &DiffArgs, printer: Printer) -> Result<i32> {
    let (sandbox, with_patches) = (manager.find(&args.id)?, args.patch || !(printer.json || args.names));
    let all = match &args.to {
        Some(name) => manager.diff_to(&sandbox, name, &args.paths, with_patches),
        None if args.fork => manager.diff_of_fork(&sandbox, &args.paths, with_patches),
        None => manager.diff(&sandbox, &args.paths, with_patches),
    }?;
    printer.result(&all, || text(&all, &manager.folders_aside(&sandbox), args))
}

fn text(all: &[Difference], aside: &[PathBuf], args: &DiffArgs) -> String {
    let folder_of = |one: &Difference| -> Option<PathBuf> {
        match one.is_aside {
            true => Some(aside.iter().find(|own| one.path.starts_with(own)).cloned().unwrap_or_default()),
            false => output_folder(&one.path)
                .filter(|_| args.paths.is_empty() && !args.patch && one.git_ref.is_none()),
        }
    };
    let mut folders: BTreeMap<(bool, PathBuf), usize> = BTreeMap::new();
    for one in all {
        folder_of(one)
            .into_iter()
            .for_each(|folder| *folders.entry((one.is_aside, folder)).or_default() += 1);
    }
    folders.retain(|(is_aside, _), count| *is_aside || *count > MOST_OUTPUTS);
    let is_listed = |one: &&Difference| {
        folder_of(one).is_none_or(|folder| !folders.contains_key(&(one.is_aside, folder)))
    };
    let listed: Vec<&Difference> = all.iter().filter(is_listed).collect();
    let mut lines: Vec<String> = Vec::new();
    if !args.patch {
        lines.extend(listed.iter().flat_map(|one| describe(one)));
        lines.extend(folders.iter().map(|((is_aside, folder), count)| {
            let whose = if *is_aside { ", which `undo` leaves" } else { "" };
            format!(
                "{:9}{}  ({}{whose}; name it to list them)",
                "changed",
                show(folder),
                counted(*count, "path")
            )
        }));
        lines.extend(listed.iter().any(|one| one.patch.is_some()).then(String::new));
    }
    lines.extend(
        listed
            .iter()
            .filter_map(|one| one.patch.as_ref())
            .flat_map(|patch| patch.split_terminator('\n'))
            .map(harmless),
    );
    lines.join("\n")
}

/// The outermost one in the workspace that holds the path.
fn output_folder(path: &Path) -> Option<PathBuf> {
    let depth = path.iter().position(is_output_folder).filter(|_| path.is_relative())?;
    Some(path.iter().take(depth + 1).collect())
}

fn describe(one: &Difference) -> Vec<String> {
    let change = match one.change {
        ChangeKind::Added => "added",
        ChangeKind::Modified => "modified",
        ChangeKind::Deleted => "deleted",
    };
    let target = |target: &String| match &one.git_ref {
        Some(_) if !one.commits.is_empty() => counted(one.commits.len(), "commit"),
        Some(_) if target.starts_with("refs/") => format!("now on {}", ref_name(target)),
        Some(_) => format!("now at {target:.10}"),
        None => format!("a link to {}", printable(target)),
    };
    let notes = [
        one.renamed_from.as_ref().map(|from| format!("was {from}")),
        one.target.as_ref().map(target),
        one.modes.as_ref().map(|[old, new]| format!("mode {old} to {new}")),
        matches!(one.what, "special" | "unreadable").then(|| one.what.into()),
        one.by_user.then(|| "changed by someone else".into()),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join("; ");
    let notes = if notes.is_empty() { notes } else { format!("  ({notes})") };
    let name = match &one.git_ref {
        Some(name) => match one
            .path
            .ancestors()
            .nth(name.split('/').count())
            .filter(|folder| *folder != Path::new(".git"))
        {
            Some(folder) => format!("{} in {}", ref_name(name), show(folder)),
            None => ref_name(name),
        },
        None => format!("{}{}", one.path, if one.what == "folder" { "/" } else { "" }),
    };
    let commit =
        |sign: char, own: &Commit| format!("{:9}{sign} {:.10} {}", "", own.id, printable(&own.subject));
    let commits = one
        .commits
        .iter()
        .map(|own| commit('+', own))
        .chain(one.dropped_commits.iter().map(|own| commit('-', own)));
    [format!("{change:9}{name}{notes}")].into_iter().chain(commits).collect()
}

/// Such as `branch main`.
pub fn ref_name(name: &str) -> String {
    let kinds = [
        ("refs/heads/", "branch "),
        ("refs/tags/", "tag "),
        ("refs/remotes/", "remote branch "),
        ("refs/", ""),
    ];
    let short = kinds.iter().find_map(|(prefix, word)| Some(format!("{word}{}", name.strip_prefix(prefix)?)));
    printable(short.as_deref().unwrap_or(name)).into_owned()
}

/// A tab, and a carriage return at the end, can hide nothing, and a patch needs them.
fn harmless(line: &str) -> String {
    let text = line.strip_suffix('\r').unwrap_or(line);
    text.split('\t').map(printable).collect::<Vec<_>>().join("\t") + &line[text.len()..]
}
