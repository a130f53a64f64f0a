//! Bearer tokens, each for one owner. A token is a file that has its digest as its name, so none is stored.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use holdpen_model::text::printable;
use holdpen_model::time::Timestamp;
use holdpen_model::{Context, Error, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::StateHome;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    /// The start of its digest.
    pub id: String,
    pub owner: String,
    pub created_at: Timestamp,
    #[serde(skip)]
    file: PathBuf,
}

fn folder(home: &StateHome) -> PathBuf {
    home.root().join("tokens")
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

impl Token {
    /// Also returns its text, which cannot be had again.
    pub fn create(home: &StateHome, owner: &str) -> Result<(Self, String)> {
        if owner.trim().is_empty() || owner.len() > 256 || owner.contains(char::is_control) {
            return Err(Error::invalid("name the owner in one line of 1 to 256 bytes"));
        } else if ["*", "cli", "mcp"].contains(&owner) {
            return Err(Error::invalid(format!(
                "the owner `{owner}` has your own sandboxes; choose another name"
            )));
        }
        let text = format!("hp_{}", hex::encode::<[u8; 24]>(holdpen_sys::random().cannot("draw a token")?));
        let (id, file) = (digest(&text)[..12].into(), folder(home).join(digest(&text)));
        let token = Self { id, owner: owner.into(), created_at: Timestamp::now(), file };
        home.make(&folder(home))?;
        let save = || {
            let mut file = holdpen_sys::files::private().write(true).create_new(true).open(&token.file)?;
            file.write_all(&serde_json::to_vec(&token)?).and_then(|()| file.sync_all())
        };
        save().map_err(|cause| home.write_error(cause))?;
        Ok((token, text))
    }

    pub fn find(home: &StateHome, text: &str) -> Option<Self> {
        Self::read(folder(home).join(digest(text)))
    }

    fn read(file: PathBuf) -> Option<Self> {
        let saved: Self = serde_json::from_slice(&fs::read(&file).ok()?).ok()?;
        Some(Self { file, ..saved })
    }

    /// Oldest first.
    pub fn all(home: &StateHome) -> Vec<Self> {
        let files = fs::read_dir(folder(home)).into_iter().flatten().flatten();
        let mut all: Vec<Self> = files.filter_map(|entry| Self::read(entry.path())).collect();
        all.sort_by_key(|token| token.created_at);
        all
    }

    /// The one with this id or text, or all of this owner's.
    pub fn revoke(home: &StateHome, word: &str) -> Result<Vec<Self>> {
        let mut named = Self::all(home);
        named.retain(|token| token.id == word || token.owner == word || token.file.ends_with(digest(word)));
        if named.is_empty() {
            return Err(Error::invalid(format!(
                "no token has the id or the owner `{:.12}`; `holdpen token list` shows them",
                printable(word)
            )));
        }
        named
            .iter()
            .try_for_each(|token| fs::remove_file(&token.file))
            .map_err(|cause| home.write_error(cause))?;
        Ok(named)
    }

    pub fn is_revoked(&self) -> bool {
        !self.file.exists()
    }
}
