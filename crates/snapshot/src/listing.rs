//! What has changed since the snapshot, for people and programs.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use holdpen_model::text::{decode, show};
use holdpen_model::{RawPath, Result};
use schemars::JsonSchema;
use serde::Serialize;

use crate::folder::{Folder, TO_READ};
use crate::history::{History, Moments, snapshot_error};
use crate::record::Root;
use crate::tree::{self, Change, Content, Node};

const LARGEST_TEXT: u64 = 1 << 20;
/// Past this, the rest of a patch is right but not the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ChangeKind")]
pub enum Kind {
    Added,
    Modified,
    Deleted,
}

/// One path that is not as the snapshot has it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Difference {
    /// Relative to the workspace if it lies there.
    pub path: RawPath,
    pub change: Kind,
    /// `file`, `folder`, `link`, `special` or `unreadable`.
    #[serde(rename = "type")]
    pub what: &'static str,
    /// It was changed while no command of the sandbox ran.
    pub by_user: bool,
    /// A deleted file that had these contents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<RawPath>,
    /// The old one and the new, in octal, if they differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modes: Option<[String; 2]>,
    /// Where a link leads now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// A unified diff, for text of at most 1 MiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
}

pub(crate) fn shown(path: &Path, workspace: &Path) -> RawPath {
    RawPath::new(
        path.strip_prefix(workspace).map_or(path, |rest| if rest == "" { Path::new(".") } else { rest }),
    )
}

pub(crate) fn is_chosen(path: &Path, chosen: &[PathBuf]) -> bool {
    chosen.is_empty() || chosen.iter().any(|one| path.starts_with(one))
}

fn content(node: &Option<Node>) -> Option<&Content> {
    node.as_ref().map(|node| &node.content)
}

impl History<'_> {
    /// Of the paths beneath `chosen`, or of all.
    pub fn diff(&self, workspace: &Path, chosen: &[PathBuf], with_patches: bool) -> Result<Vec<Difference>> {
        let (record, mut all) = (self.record()?, Vec::new());
        for root in &record.roots {
            let Moments { before, after, now } =
                self.moments(root).map_err(|cause| snapshot_error("compare with the snapshot", &cause))?;
            let (changes, name) =
                (before.changes_to(&now), |path: &str| shown(&root.on_host(path), workspace));
            let mut deleted: HashMap<_, &str> = changes
                .iter()
                .filter_map(|change| match (content(&change.old), &change.new) {
                    (Some(Content::File { size: 1.., hash }), None) => Some((*hash, change.path.as_str())),
                    _ => None,
                })
                .collect();
            for change @ Change { path, old, new } in
                changes.iter().filter(|change| is_chosen(&root.on_host(&change.path), chosen))
            {
                let renamed_from = match (old, content(new)) {
                    (None, Some(Content::File { hash, .. })) => deleted.remove(hash).map(name),
                    _ => None,
                };
                all.push(Difference {
                    path: name(path),
                    change: if old.is_none() {
                        Kind::Added
                    } else if new.is_none() {
                        Kind::Deleted
                    } else {
                        Kind::Modified
                    },
                    what: match content(new).or(content(old)) {
                        Some(Content::File { .. }) => "file",
                        Some(Content::Folder) => "folder",
                        Some(Content::Link(_)) => "link",
                        Some(Content::Special) => "special",
                        _ => "unreadable",
                    },
                    by_user: root.changed_by_user.contains(path)
                        || (!record.is_running && after.get(path) != new.as_ref()),
                    renamed_from,
                    modes: old
                        .as_ref()
                        .zip(new.as_ref())
                        .filter(|(old, new)| old.mode != new.mode)
                        .map(|(old, new)| [old, new].map(|node| format!("{:04o}", node.mode))),
                    target: if let Some(Content::Link(target)) = content(new) {
                        Some(target.clone())
                    } else {
                        None
                    },
                    patch: with_patches.then(|| self.patch(root, change, &name(path))).flatten(),
                });
            }
        }
        Ok(all)
    }

    fn patch(&self, root: &Root, Change { path, old, new }: &Change, name: &Path) -> Option<String> {
        let text = |node: &Option<Node>, read: &dyn Fn(&tree::Hash, &mut Vec<u8>) -> std::io::Result<()>| {
            match content(node) {
                None => Some(String::new()),
                Some(Content::File { size: ..=LARGEST_TEXT, hash }) => {
                    let mut bytes = Vec::new();
                    read(hash, &mut bytes)
                        .ok()
                        .and_then(|()| String::from_utf8(bytes).ok())
                        .filter(|text| !text.contains('\0'))
                }
                _ => None,
            }
        };
        let old_text = text(old, &|hash, bytes| self.objects.copy_to(hash, bytes))?;
        let new_text = text(new, &|_, bytes| {
            let (folder, name) = tree::split(path);
            let (file, _) =
                Folder::above(&root.path)?.descend(folder, TO_READ)?.read(decode(name).as_ref())?;
            file.take(LARGEST_TEXT).read_to_end(bytes).map(drop)
        })?;
        let title = |side: &str, node: &Option<Node>| {
            node.as_ref()
                .map_or("/dev/null".into(), |_| format!("{side}/{}", show(name).trim_start_matches('/')))
        };
        // A lone carriage return ends no line, as in `patch`.
        let [old_lines, new_lines] =
            [&old_text, &new_text].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let lines = similar::TextDiff::configure()
            .timeout(PATIENCE)
            .newline_terminated(true)
            .diff_slices(&old_lines, &new_lines);
        (old_text != new_text)
            .then(|| lines.unified_diff().header(&title("a", old), &title("b", new)).to_string())
    }
}
