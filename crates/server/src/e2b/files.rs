//! envd's `/files`: a file's contents, in and out, of any size.

use std::io::{self, BufWriter, Write};

use axum::body::Bytes;
use axum::http::StatusCode;
use flate2::write::MultiGzDecoder;
use holdpen_model::bytes::Base64;
use serde_json::{Value, json};

use super::caller::{Inside, own_path, shown_path};
use super::exchange::{Exchange, Failure, Outcome};

const PIECE: usize = 256 << 10;

pub fn transfer(inside: &Inside<'_>, exchange: &mut Exchange) -> Outcome {
    let path = exchange.query("path").filter(|path| !path.is_empty());
    let needed = || path.clone().ok_or_else(|| Failure::invalid("give a path"));
    let boundary = exchange.header("content-type").and_then(|kind| multer::parse_boundary(kind).ok());
    let written = match (exchange.method(), boundary) {
        ("GET", _) => return download(inside, &needed()?, exchange),
        _ if exchange.has_header_starting("x-metadata-") => {
            return Err(Failure::not_offered("metadata on files; leave it out"));
        }
        ("POST", Some(boundary)) => upload_parts(inside, path, boundary, exchange)?,
        ("POST", None) => {
            let is_packed = exchange.header("content-encoding") == Some("gzip");
            vec![upload(inside, &needed()?, is_packed, || exchange.next_piece())?]
        }
        _ => return Err(Failure::invalid("use GET or POST")),
    };
    exchange.reply(StatusCode::OK, &json!(written))
}

fn download(inside: &Inside<'_>, path: &str, exchange: &mut Exchange) -> Outcome {
    let stream = inside.ask("download", json!({ "path": own_path(path) }))?;
    let mut pass_on = || loop {
        let mut piece = inside.ask("readStream", stream.clone())?;
        let bytes = serde_json::from_value::<Base64>(piece["content"].take()).unwrap_or_default().0;
        exchange.send("application/octet-stream", bytes)?;
        if piece["done"] == true {
            return Ok(());
        }
    };
    pass_on().inspect_err(|_| _ = inside.ask("closeStream", stream.clone()))
}

fn upload_parts(
    inside: &Inside<'_>,
    mut path: Option<String>,
    boundary: String,
    exchange: &mut Exchange,
) -> Outcome<Vec<Value>> {
    let unreadable = |cause: multer::Error| Failure::invalid(format!("cannot read the upload: {cause}"));
    let has_path = path.is_some();
    let (mut parts, mut written) = (multer::Multipart::new(exchange.take_body(), boundary), Vec::new());
    while let Some(mut part) = exchange.await_client(parts.next_field())?.map_err(unreadable)? {
        if part.name() == Some("file") {
            // A URL that is signed for one path must write no other.
            let path = path.take().or(part.file_name().filter(|_| !has_path).map(Into::into));
            let path =
                path.ok_or_else(|| Failure::invalid("give one file for a path, or a name for each file"))?;
            written.push(upload(inside, &path, false, || {
                exchange.await_client(part.chunk())?.map_err(unreadable)
            })?);
        }
    }
    Ok(written)
}

fn upload(
    inside: &Inside<'_>,
    path: &str,
    is_packed: bool,
    mut next: impl FnMut() -> Outcome<Option<Bytes>>,
) -> Outcome<Value> {
    let stream = inside.ask("upload", json!({ "path": own_path(path) }))?;
    let mut sink = Sink { inside, stream: &stream["streamId"], failure: None };
    let mut copy = |to: &mut dyn Write| {
        while let Some(piece) = next().map_err(|failure| io::Error::other(failure.message))? {
            to.write_all(&piece)?;
        }
        Ok(())
    };
    let mut buffer = BufWriter::with_capacity(PIECE, &mut sink);
    let copied: io::Result<()> = if is_packed {
        let mut decoder = MultiGzDecoder::new(&mut buffer);
        copy(&mut decoder).and_then(|()| decoder.try_finish())
    } else {
        copy(&mut buffer)
    };
    let copied = copied.and_then(|()| buffer.flush());
    drop(buffer);
    if let Err(cause) = copied {
        let _ = inside.ask("closeStream", stream.clone());
        return Err(sink
            .failure
            .unwrap_or_else(|| Failure::invalid(format!("cannot read the upload: {cause}"))));
    }
    inside.ask("writeStream", json!({ "streamId": stream["streamId"], "done": true }))?;
    let (path, name) = shown_path(path);
    Ok(json!({ "name": name, "path": path, "type": "file" }))
}

struct Sink<'a> {
    inside: &'a Inside<'a>,
    stream: &'a Value,
    /// The first one, which `Write` cannot carry.
    failure: Option<Failure>,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self
            .inside
            .ask("writeStream", json!({ "streamId": self.stream, "content": Base64(bytes.into()) }));
        written.map(|_| bytes.len()).map_err(|failure| {
            self.failure.get_or_insert(failure);
            io::ErrorKind::Other.into()
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
