//! The places in which this state folder has made pods, and the label that it gives them.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use holdpen_model::backend::Cluster;
use holdpen_model::error::allow_missing;
use holdpen_model::{Context, OrLog, Result};
use sha2::{Digest, Sha256};

pub struct Registry(PathBuf);

impl Registry {
    pub fn of(state: &Path) -> Self {
        Self(state.join("clusters"))
    }

    pub fn state_id(&self) -> io::Result<String> {
        fs::read_to_string(self.0.join("id"))
    }

    /// Call it before anything is made there. Returns the label's value.
    pub fn enter(&self, cluster: &Cluster) -> Result<String> {
        let Cluster { kubeconfig, context, namespace, .. } = cluster.clone();
        let enter = || {
            let place =
                serde_json::to_string(&Cluster { kubeconfig, context, namespace, ..Cluster::default() })?;
            self.put_once(&format!("{}.json", hex::encode(&Sha256::digest(&place)[..8])), &place)?;
            self.put_once("id", &holdpen_sys::random_uuid()?).and_then(|()| self.state_id())
        };
        enter().cannot("note the cluster in the state folder")
    }

    /// Whole, and only if no other caller was first.
    fn put_once(&self, name: &str, text: &str) -> io::Result<()> {
        let (file, draft) = (self.0.join(name), self.0.join(holdpen_sys::random_uuid()?));
        if file.exists() {
            return Ok(());
        }
        holdpen_sys::disk::make_private(&self.0)?;
        let put =
            fs::write(&draft, text).and_then(|()| fs::File::options().write(true).open(&draft)?.sync_all());
        let put = put.and_then(|()| fs::hard_link(&draft, file));
        allow_missing(fs::remove_file(draft)).or_log("remove a draft of the note of a cluster");
        put.or_else(|cause| if cause.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(cause) })
    }

    /// Each with the file that notes it.
    pub fn places(&self) -> Vec<(PathBuf, Cluster)> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        let notes = files.filter(|file| file.extension().is_some_and(|ending| ending == "json"));
        notes
            .filter_map(|file| Some((file.clone(), serde_json::from_slice(&fs::read(file).ok()?).ok()?)))
            .collect()
    }
}
