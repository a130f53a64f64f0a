//! The hashes and signatures of the audit chain. `docs/audit.md` gives the format.

use std::fmt;
use std::fs;
use std::io::{ErrorKind, Write};
use std::str::FromStr;
use std::sync::LazyLock;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use holdpen_model::text::show;
use holdpen_model::{Error, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Store;
use crate::sandboxes::to_json;

/// A head is always written whole, at this size and in place, so a kill cannot tear it.
const HEAD_SIZE: usize = 1024;

pub(crate) static BOOT_ID: LazyLock<String> = LazyLock::new(holdpen_sys::host::boot_id);

/// A place in a chain. Sequence 0, with an empty hash, lies before the first entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub sequence: i64,
    pub hash: String,
}

/// The fields of an entry that its hash covers.
pub(crate) struct Fields<'a> {
    pub id: i64,
    pub sequence: i64,
    /// The sandbox's id, the action, the target, the result, the details and the timestamp.
    pub texts: [&'a [u8]; 6],
}

impl Fields<'_> {
    pub fn hash(&self, previous: &str) -> String {
        let mut hasher = Sha256::new();
        hasher.update(self.id.to_be_bytes());
        hasher.update(self.sequence.to_be_bytes());
        for text in [previous.as_bytes()].iter().chain(&self.texts) {
            hasher.update((text.len() as u64).to_be_bytes());
            hasher.update(text);
        }
        let mut digits = [0; 64];
        let _ = hex::encode_to_slice(hasher.finalize(), &mut digits);
        String::from_utf8_lossy(&digits).into_owned()
    }

    /// About what it takes in the database, with its hash and its index.
    pub fn size(&self) -> u64 {
        self.texts.iter().map(|text| text.len() as u64).sum::<u64>() + 128
    }
}

/// The signed ends of one sandbox's chain. It is kept outside the database, so a cut-off tail shows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    pub sandbox_id: String,
    /// The last entry that was pruned.
    pub start: Point,
    /// The start before that, while the entries between may still be there.
    pub pruning_from: Option<Point>,
    pub end: Point,
    pub bytes: u64,
    pub boot_id: String,
    /// The last entry at the time when the head was found missing or forged.
    pub lost_at: Option<i64>,
    pub signature: String,
}

impl Head {
    fn message(&self) -> String {
        let point = |point: &Point| format!("{}:{}", point.sequence, point.hash);
        let (start, end) = (point(&self.start), point(&self.end));
        let pruning_from = self.pruning_from.as_ref().map(point).unwrap_or_default();
        let lost_at = self.lost_at.map(|sequence| sequence.to_string()).unwrap_or_default();
        let Self { sandbox_id, bytes, boot_id, .. } = self;
        format!("holdpen head 1\n{sandbox_id}\n{start}\n{pruning_from}\n{end}\n{bytes}\n{boot_id}\n{lost_at}")
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        let signature =
            hex::decode(&self.signature).ok().and_then(|bytes| Signature::from_slice(&bytes).ok());
        signature.is_some_and(|signature| key.0.verify_strict(self.message().as_bytes(), &signature).is_ok())
    }
}

/// A head that is ready to be written.
pub(crate) struct SignedHead {
    file: fs::File,
    bytes: Vec<u8>,
}

pub(crate) struct Key(SigningKey);

#[derive(Clone, Debug)]
pub struct PublicKey(VerifyingKey);

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let key = hex::decode(text.trim()).ok().and_then(|bytes| VerifyingKey::try_from(&*bytes).ok());
        key.map(Self)
            .ok_or_else(|| Error::invalid("this is not a public key; give what `holdpen audit key` prints"))
    }
}

impl Store {
    pub fn public_key(&self) -> Result<PublicKey> {
        Ok(PublicKey(self.key()?.0.verifying_key()))
    }

    fn key(&self) -> Result<&Key> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        let path = self.home.root().join("audit.key");
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.make_key(&path),
            other => other,
        };
        let seed = bytes.map_err(|cause| self.home.write_error(cause))?.try_into().map_err(|_| {
            Error::unavailable(format!("the key {} is damaged; restore it from a backup", show(&path)))
        })?;
        Ok(self.key.get_or_init(|| Key(SigningKey::from_bytes(&seed))))
    }

    /// The key appears whole or not at all, and of two that race the first stays.
    fn make_key(&self, path: &std::path::Path) -> std::io::Result<Vec<u8>> {
        let draft = path.with_added_extension(hex::encode(holdpen_sys::random::<8>()?));
        let mut file = holdpen_sys::files::private().write(true).create_new(true).open(&draft)?;
        let made = file.write_all(&holdpen_sys::random::<32>()?).and_then(|()| file.sync_all());
        let made = made.and_then(|()| fs::hard_link(&draft, path));
        fs::remove_file(&draft)?;
        fs::read(path).or_else(|missing| made.and(Err(missing)))
    }

    /// `None` if it is missing, or does not carry our signature.
    pub fn head(&self, sandbox_id: &str) -> Result<Option<Head>> {
        let bytes = holdpen_sys::files::read_regular(&self.home.heads().join(sandbox_id), HEAD_SIZE as u64);
        let bytes = match bytes {
            Ok(bytes) => bytes,
            // A passing fault, such as too many open files, must not be taken for tampering.
            Err(cause) if cause.kind() != ErrorKind::NotFound && cause.raw_os_error().is_some() => {
                return Err(self.home.write_error(cause));
            }
            Err(_) => return Ok(None),
        };
        let head = serde_json::from_slice::<Head>(&bytes).ok().filter(|head| head.sandbox_id == sandbox_id);
        if *self.last_head.borrow() == bytes {
            return Ok(head);
        }
        let key = self.public_key()?;
        Ok(head.filter(|head| head.is_signed_by(&key)))
    }

    pub(crate) fn write_head(&self, head: &Head) -> Result<()> {
        self.put_head(self.sign(head)?)
    }

    /// Does all that is likely to fail.
    pub(crate) fn sign(&self, head: &Head) -> Result<SignedHead> {
        let mut head = Head { boot_id: BOOT_ID.clone(), ..head.clone() };
        head.signature = hex::encode(self.key()?.0.sign(head.message().as_bytes()).to_bytes());
        let path = self.home.heads().join(&head.sandbox_id);
        let file = holdpen_sys::files::private().write(true).create(true).truncate(false).open(path);
        Ok(SignedHead {
            file: file.map_err(|cause| self.home.write_error(cause))?,
            bytes: format!("{:1$}\n", to_json(&head), HEAD_SIZE - 1).into_bytes(),
        })
    }

    pub(crate) fn put_head(&self, SignedHead { file, bytes }: SignedHead) -> Result<()> {
        holdpen_sys::disk::overwrite(&file, &bytes).map_err(|cause| self.home.write_error(cause))?;
        *self.last_head.borrow_mut() = bytes;
        Ok(())
    }
}
