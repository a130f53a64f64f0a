//! Files in and out of a workspace.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use holdpen_manager::{Direction, FileInfo, Manager, Sandbox, Within};
use holdpen_model::{Context, Error, RawPath, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::{A_LONG_LIST, Call, SUCCESS, Success};
use crate::macros::{params, results};

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Encoding {
    #[serde(alias = "utf-8")]
    Utf8,
    Base64,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Way {
    In,
    Out,
}

params! {
    pub struct Read {
        session_id: String,
        path: RawPath,
        encoding: Option<Encoding>,
    }
    pub struct Write {
        session_id: String,
        path: RawPath,
        content: String,
        encoding: Option<Encoding>,
    }
    pub struct ListFolder {
        session_id: String,
        path: RawPath,
    }
    pub struct Copy {
        session_id: String,
        direction: Way,
        /// In the workspace.
        path: RawPath,
        host_path: RawPath,
    }
    pub struct WriteFile {
        /// Relative to the workspace, or absolute. Missing folders are made.
        path: String,
        content: String,
        encoding: Option<Encoding>,
    }
}

results! {
    pub struct Content {
        content: String,
    }
    pub struct Files {
        files: Vec<FileInfo>,
    }
    pub struct Copied {
        success: bool,
        /// The special files that were left out.
        skipped: Vec<String>,
    }
}

impl Encoding {
    pub fn decode(encoding: Option<Self>, content: String) -> Result<Vec<u8>> {
        let mut bytes = content.into_bytes();
        if encoding != Some(Self::Base64) {
            return Ok(bytes);
        }
        bytes.retain(|byte| !byte.is_ascii_whitespace());
        BASE64_STANDARD
            .decode(bytes)
            .map_err(|cause| Error::invalid(format!("the content is not base64: {cause}")))
    }
}

impl WriteFile {
    pub fn perform(self, manager: &Manager, sandbox: &Sandbox) -> Result<()> {
        let bytes = Encoding::decode(self.encoding, self.content)?;
        manager.write_file(sandbox, Within::Grants, holdpen_model::text::decode(&self.path).as_ref(), &bytes)
    }
}

pub fn read_file(call: &Call<'_>, Read { session_id, path, encoding }: Read) -> Result<Content> {
    call.take_turn()?;
    let mut file = call.service.spool(usize::MAX);
    call.on(&session_id, |manager, sandbox| {
        manager.read_file_into(&sandbox, Within::Grants, &path, &mut file)
    })?;
    call.make_room(file.len() * 5 / 2)?;
    let bytes = file.into_bytes().cannot("read the file's copy")?;
    let content = match encoding {
        Some(Encoding::Base64) => BASE64_STANDARD.encode(bytes),
        _ => String::from_utf8(bytes).map_err(|_| {
            Error::invalid(
                "the file is not UTF-8 text; read it with encoding: \"base64\", as the SDKs' read_bytes does",
            )
        })?,
    };
    Ok(Content { content })
}

pub fn write_file(call: &Call<'_>, Write { session_id, path, content, encoding }: Write) -> Result<Success> {
    let write = WriteFile { path: holdpen_model::text::encode(path), content, encoding };
    call.on(&session_id, |manager, sandbox| write.perform(manager, &sandbox)).map(|()| SUCCESS)
}

pub fn read_dir(call: &Call<'_>, ListFolder { session_id, path }: ListFolder) -> Result<Files> {
    call.make_room(A_LONG_LIST)?;
    call.on(&session_id, |manager, sandbox| manager.read_dir(&sandbox, Within::Grants, &path))
        .map(|files| Files { files })
}

pub fn copy(call: &Call<'_>, Copy { session_id, direction, path, host_path }: Copy) -> Result<Copied> {
    let direction = if direction == Way::In { Direction::In } else { Direction::Out };
    let skipped = call.on(&session_id, |manager, sandbox| {
        manager.refuse_tenant("a path of the host")?;
        manager.copy(&sandbox, direction, &path, &host_path)
    })?;
    Ok(Copied { success: true, skipped })
}
