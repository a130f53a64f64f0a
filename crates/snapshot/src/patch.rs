//! The unified diff of one file.

use std::io;
use std::path::Path;
use std::time::Duration;

use holdpen_model::text::show;

use crate::tree::{Change, Content, Hash, Node};

pub const LARGEST_TEXT: u64 = 1 << 20;
/// Past this, the rest of a patch is right but not the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

pub type Read<'a> = &'a dyn Fn(&Hash) -> io::Result<Vec<u8>>;

/// `None` unless both sides are text, or absent.
pub fn unified(
    Change { old, new, .. }: &Change,
    name: &Path,
    [read_old, read_new]: [Read<'_>; 2],
) -> Option<String> {
    let text = |node: &Option<Node>, read: Read<'_>| match node.as_ref().map(|node| &node.content) {
        None => Some(String::new()),
        Some(Content::File { size: ..=LARGEST_TEXT, hash }) => {
            String::from_utf8(read(hash).ok()?).ok().filter(|text| !text.contains('\0'))
        }
        _ => None,
    };
    let (old_text, new_text) = (text(old, read_old)?, text(new, read_new)?);
    let title = |side: &str, node: &Option<Node>| {
        node.as_ref().map_or("/dev/null".into(), |_| format!("{side}/{}", show(name).trim_start_matches('/')))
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
