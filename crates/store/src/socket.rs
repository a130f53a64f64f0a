//! Where a supervisor listens, and the secret that it wants. A caller must be able to read the state folder,
//! and not only to reach the socket.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::StateHome;

/// It has a file of its own, since on Windows a lock keeps readers out.
pub(crate) const SECRET: &str = "secret";

pub struct Secret([u8; 32]);

impl Secret {
    pub fn read_from(mut source: impl Read) -> io::Result<Self> {
        let mut bytes = [0; 32];
        source.read_exact(&mut bytes).map(|()| Self(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn matches(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl StateHome {
    fn secret_file(&self, id: &str) -> PathBuf {
        self.live().join(format!("{id}.{SECRET}"))
    }

    /// For the holder of the lease, before it listens.
    pub fn renew_secret(&self, id: &str) -> io::Result<Secret> {
        let secret = Secret(holdpen_sys::random()?);
        let mut file = holdpen_sys::files::private()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.secret_file(id))?;
        file.write_all(&secret.0).map(|()| secret)
    }

    /// Read it after connecting, so that it is not an earlier supervisor's.
    pub fn secret(&self, id: &str) -> io::Result<Secret> {
        Secret::read_from(File::open(self.secret_file(id))?)
    }

    /// Off Linux its whole path must fit in about 100 bytes.
    pub(crate) fn socket(&self, id: &str) -> PathBuf {
        let name =
            if cfg!(target_os = "linux") { id.to_owned() } else { hex::encode(&Sha256::digest(id)[..6]) };
        self.live().join(name + ".sock")
    }

    /// Calls `reach` with a path to the supervisor's socket. On Linux it is short enough for any state folder.
    pub fn with_socket<T>(&self, id: &str, reach: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        holdpen_sys::host::with_short_path(&self.socket(id), reach)
    }
}
