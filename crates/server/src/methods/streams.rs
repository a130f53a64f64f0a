//! What is too long for one message: it is opened, read or written in pieces, and closed.

use std::io::{BufWriter, Write};

use holdpen_manager::Filter;
use holdpen_model::bytes::Base64;
use holdpen_model::file_method::{Archive, FileMethod};
use holdpen_model::{Context, Error, RawPath, Result};

use super::call::{Call, Named, SUCCESS, Success, patience};
use crate::macros::{params, results};
use crate::streams::Source;

const PIECE: usize = 1 << 20;

params! {
    pub struct Download {
        session_id: String,
        path: RawPath,
        /// A folder's contents, in this format.
        archive: Option<Archive>,
    }
    pub struct Upload {
        session_id: String,
        path: RawPath,
        /// The bytes are unpacked into the folder at `path`.
        archive: Option<Archive>,
        /// By default that of the file which it replaces, or else 0o644.
        mode: Option<u32>,
    }
    pub struct Watch {
        session_id: String,
        path: RawPath,
        recursive: Option<bool>,
    }
    pub struct ReadStream {
        session_id: String,
        stream_id: String,
        /// For how many milliseconds it waits for something to come: 10,000 by default, and 60,000 at most.
        wait: Option<u64>,
    }
    pub struct WriteStream {
        session_id: String,
        stream_id: String,
        content: Option<Base64>,
        /// This is the last piece. Only now is the file replaced.
        done: Option<bool>,
    }
    pub struct CloseStream {
        session_id: String,
        stream_id: String,
    }
}

results! {
    pub struct Opened {
        stream_id: String,
    }
    pub struct StreamPiece {
        content: Base64,
        /// It has ended, and is closed.
        done: bool,
    }
}

fn open(call: &Call<'_>, session_id: &str, method: &FileMethod) -> Result<Opened> {
    call.on(session_id, |manager, sandbox| {
        let start = || manager.open_file_stream(&sandbox, method).map(Source::File);
        call.service.streams.open(&sandbox, call.session.filter(|own| own.is_lasting), start)
    })
    .map(|stream_id| Opened { stream_id })
}

pub fn download(call: &Call<'_>, Download { session_id, path, archive }: Download) -> Result<Opened> {
    open(call, &session_id, &FileMethod::Download { path, archive })
}

pub fn upload(call: &Call<'_>, Upload { session_id, path, archive, mode }: Upload) -> Result<Opened> {
    open(call, &session_id, &FileMethod::Upload { path, archive, mode })
}

pub fn watch(call: &Call<'_>, Watch { session_id, path, recursive }: Watch) -> Result<Opened> {
    open(call, &session_id, &FileMethod::Watch { path, recursive: recursive == Some(true) })
}

/// As `holdpen audit --format jsonl` gives it, with its seals.
pub fn export_audit(call: &Call<'_>, Named { session_id }: Named) -> Result<Opened> {
    call.with_manager(|manager| {
        let sandbox = manager.find(&session_id)?;
        let start = || {
            let mut text = BufWriter::new(call.service.spool(usize::MAX));
            manager.export_log(
                &mut Filter { sandbox_id: Some(sandbox.id.clone()), ..Filter::default() },
                |entry| {
                    serde_json::to_writer(&mut text, &entry).cannot("keep the export")?;
                    text.write_all(b"\n").cannot("keep the export")
                },
            )?;
            Ok(Source::Chunks(Box::new(text.into_inner().cannot("keep the export")?.into_chunks())))
        };
        call.service.streams.open(&sandbox, call.session.filter(|own| own.is_lasting), start)
    })
    .map(|stream_id| Opened { stream_id })
}

/// A destroyed sandbox still has a log to export.
fn sandbox_id(call: &Call<'_>, session_id: &str) -> Result<String> {
    call.with_manager(|manager| manager.find(session_id)).map(|sandbox| sandbox.id)
}

pub fn read(call: &Call<'_>, ReadStream { session_id, stream_id, wait }: ReadStream) -> Result<StreamPiece> {
    let (id, wait) = (sandbox_id(call, &session_id)?, patience(wait));
    let piece = call.service.streams.with(&id, &stream_id, |source| match source {
        Source::File(stream) => stream.read(PIECE, wait),
        Source::Chunks(chunks) => chunks.next().transpose().cannot("read the export"),
    })?;
    if piece.is_none() {
        call.service.streams.close(&id, &stream_id);
    }
    Ok(StreamPiece { done: piece.is_none(), content: Base64(piece.unwrap_or_default()) })
}

pub fn write(
    call: &Call<'_>,
    WriteStream { session_id, stream_id, content, done }: WriteStream,
) -> Result<Success> {
    let (id, is_last) = (sandbox_id(call, &session_id)?, done == Some(true));
    call.service.streams.with(&id, &stream_id, |source| match source {
        Source::File(stream) => stream
            .write(&content.unwrap_or_default().0)
            .and_then(|()| if is_last { stream.commit() } else { Ok(()) }),
        Source::Chunks(_) => Err(Error::invalid("only an upload can be written to")),
    })?;
    if is_last {
        call.service.streams.close(&id, &stream_id);
    }
    Ok(SUCCESS)
}

pub fn close(call: &Call<'_>, CloseStream { session_id, stream_id }: CloseStream) -> Result<Success> {
    call.service.streams.close(&sandbox_id(call, &session_id)?, &stream_id);
    Ok(SUCCESS)
}
