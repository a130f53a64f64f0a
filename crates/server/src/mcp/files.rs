//! The tools that read, list and edit files.

use std::io::{BufRead, Read as _};
use std::path::PathBuf;

use holdpen_manager::{Manager, Sandbox, Within};
use holdpen_model::bytes::Base64;
use holdpen_model::{Context, Error, Result};
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::json;

use super::lines::LONGEST_RESULT;
use super::{LONGEST_TEXT, text, text_and_data};
use crate::macros::params;
use crate::methods::Encoding;
use crate::spool::Spool;

const MOST_LISTED: usize = 10_000;
const USUAL_LINES: usize = 2000;
const LARGEST_EDITED: usize = 8 << 20;
/// As base64 it has 5 MB, which is the most that models take.
const LARGEST_IMAGE: usize = 3_750_000;
/// Each with where its signature stands.
const IMAGES: [(&str, usize, &[u8]); 4] = [
    ("image/png", 0, b"\x89PNG\r\n"),
    ("image/jpeg", 0, b"\xff\xd8\xff"),
    ("image/gif", 0, b"GIF89a"),
    ("image/webp", 8, b"WEBPVP8"),
];

params! {
    pub struct Read {
        /// Relative to the workspace, or absolute.
        path: String,
        /// The first line, from 1.
        offset: Option<usize>,
        /// How many lines; 2,000 by default.
        limit: Option<usize>,
        /// `base64` for the whole of a file that is not text.
        encoding: Option<Encoding>,
    }
    pub struct Edit {
        /// Relative to the workspace, or absolute.
        path: String,
        /// It must stand in the file exactly once, unless replaceAll is set.
        old_text: String,
        new_text: String,
        replace_all: Option<bool>,
    }
    pub struct List {
        /// By default, the workspace.
        path: Option<String>,
    }
}

fn load(manager: &Manager, sandbox: &Sandbox, path: &str, mut file: Spool) -> Result<Spool> {
    manager.read_file_into(sandbox, Within::Grants, &decoded(path), &mut file).map(|()| file)
}

fn decoded(path: &str) -> PathBuf {
    holdpen_model::text::decode(path).into()
}

fn whole(file: Spool, most: usize, advice: &str) -> Result<Vec<u8>> {
    match file.len() {
        length if length > most => {
            Err(Error::invalid(format!("the file has {length} bytes, and the most is {most}; {advice}")))
        }
        _ => file.into_bytes().cannot("read the file's copy"),
    }
}

pub fn read(manager: &Manager, sandbox: &Sandbox, asked: Read, spool: Spool) -> Result<CallToolResult> {
    let (mut file, mut start) = (load(manager, sandbox, &asked.path, spool)?, Vec::new());
    file.reader().and_then(|all| all.take(16).read_to_end(&mut start)).cannot("read the file's copy")?;
    let image = IMAGES
        .iter()
        .find(|(_, place, signature)| start.get(*place..).is_some_and(|rest| rest.starts_with(signature)));
    if asked.encoding == Some(Encoding::Base64) {
        Ok(text(Base64(whole(file, LONGEST_RESULT / 4 * 3, "read a part of it with a command")?).to_string()))
    } else if let Some((kind, ..)) = image {
        let bytes = whole(file, LARGEST_IMAGE, "make a smaller copy with a command")?;
        Ok(CallToolResult::success(vec![ContentBlock::image(Base64(bytes).to_string(), *kind)]))
    } else {
        let lines = file.reader().cannot("read the file's copy")?;
        page(lines, asked.offset.unwrap_or(1).max(1), asked.limit.unwrap_or(USUAL_LINES).max(1)).map(text)
    }
}

fn page(mut lines: impl BufRead, first: usize, limit: usize) -> Result<String> {
    let step = "read the file's copy";
    for before in 1..first {
        if lines.skip_until(b'\n').cannot(step)? == 0 || lines.fill_buf().cannot(step)?.is_empty() {
            return Err(Error::invalid(format!("the file has no line after {before}; give a lower offset")));
        }
    }
    let (mut bytes, mut count, mut whole_lines) = (Vec::new(), 0, 0);
    let mut within = lines.by_ref().take(LONGEST_TEXT as u64);
    while count < limit && within.read_until(b'\n', &mut bytes).cannot(step)? > 0 {
        (count, whole_lines) =
            if bytes.ends_with(b"\n") { (count + 1, bytes.len()) } else { (count, whole_lines) };
    }
    let note = match (lines.fill_buf().cannot(step)?.is_empty(), count) {
        (true, _) => String::new(),
        (false, 0) => {
            bytes.truncate(bytes.utf8_chunks().next().map_or(0, |chunk| chunk.valid().len()));
            format!(
                "\n[line {first} is cut here; read the rest of it with a command, or go on with offset {}]",
                first + 1
            )
        }
        (false, _) => {
            bytes.truncate(whole_lines);
            format!("[these are lines {first} to {}; go on with offset {}]", first + count - 1, first + count)
        }
    };
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    Ok(text.ok_or_else(|| {
        Error::invalid(
            "the file is not UTF-8 text; look at it with a command, or read it with encoding: \"base64\"",
        )
    })? + &note)
}

pub fn edit(manager: &Manager, sandbox: &Sandbox, asked: Edit, spool: Spool) -> Result<CallToolResult> {
    let bytes = whole(load(manager, sandbox, &asked.path, spool)?, LARGEST_EDITED, "edit it with a command")?;
    let old = String::from_utf8(bytes)
        .map_err(|_| Error::invalid("the file is not UTF-8 text; edit it with a command"))?;
    // A model writes plain line ends, also for a file that was saved on Windows.
    let has_crlf = old.contains("\r\n") && old.matches("\r\n").count() == old.matches('\n').count();
    let [from, to] = [asked.old_text, asked.new_text]
        .map(|own| if has_crlf { own.replace("\r\n", "\n").replace('\n', "\r\n") } else { own });
    let count = if from.is_empty() { 0 } else { old.matches(&from).count() };
    match count {
        0 => Err(Error::invalid("oldText is not in the file; read the file, and copy the text exactly")),
        2.. if asked.replace_all != Some(true) => Err(Error::invalid(format!(
            "oldText is in the file {count} times; give more of its context, or set replaceAll"
        ))),
        _ if count.saturating_mul(to.len()) > LARGEST_EDITED => {
            Err(Error::invalid("that would add more than 8 MiB; edit it with a command"))
        }
        _ => manager
            .write_file(sandbox, Within::Grants, &decoded(&asked.path), old.replace(&from, &to).as_bytes())
            .map(|()| text(format!("replaced {count}"))),
    }
}

pub fn list(manager: &Manager, sandbox: &Sandbox, List { path }: List) -> Result<CallToolResult> {
    let files = manager.read_dir(sandbox, Within::Grants, &decoded(&path.unwrap_or_default()))?;
    if files.len() > MOST_LISTED {
        return Err(Error::invalid(format!(
            "the folder has {} entries; list a part of it with a command",
            files.len()
        )));
    }
    let lines: Vec<String> = files
        .iter()
        .map(|own| {
            if own.is_directory {
                format!("{}/", own.name)
            } else {
                format!("{} ({} bytes)", own.name, own.size)
            }
        })
        .collect();
    Ok(text_and_data(
        if lines.is_empty() { "the folder is empty".into() } else { lines.join("\n") },
        json!({ "files": files }),
    ))
}
