//! The host paths that a container holds. Each lies at its own path, so rules and the log need no respelling.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use holdpen_confine::query::{may_lend, on_host as real};
use holdpen_confine::{Extras, Platform, resolve};
use holdpen_model::backend::Machine;
use holdpen_model::command::{Caller, Invocation};
use holdpen_model::policy::{Denial, Policy};
use holdpen_model::sandbox::SandboxPaths;
use holdpen_model::text::show;
use holdpen_model::{Context, Error, RawPath, Result};
use serde::{Deserialize, Serialize};

/// The host's would take the place of the image's programs.
const THE_IMAGES: [&str; 11] =
    ["/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr", "/etc", "/sys", "/proc", "/dev", "/var/lib/dpkg"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub source: RawPath,
    pub target: RawPath,
    pub writable: bool,
    /// A mount keeps showing what was there when it was made.
    inode: u64,
}

impl Mount {
    pub fn new(source: &Path, target: &Path, writable: bool) -> Self {
        let inode = holdpen_sys::disk::inode(source).unwrap_or(0);
        Self { source: RawPath::new(source), target: RawPath::new(target), writable, inode }
    }

    pub fn holds(&self, other: &Self) -> bool {
        let is_within = self.source == self.target
            && other.target.starts_with(&self.target)
            && other.target != self.target;
        (is_within || (&self.target, self.inode) == (&other.target, other.inode))
            && (self.writable || !other.writable)
    }

    /// The value of `--mount`, which is a line of CSV.
    pub fn flag(&self) -> Result<String> {
        let text = |path: &Path| {
            let text = path.to_str().map(str::to_owned);
            text.ok_or_else(|| {
                Error::invalid(format!(
                    "Docker cannot mount {}, whose name is not UTF-8; rename it",
                    show(path)
                ))
            })
        };
        let target = crate::wsl::linux_path(&text(&self.target)?, None)?;
        let mut line = csv::Writer::from_writer(Vec::new());
        let fields = [
            "type=bind".into(),
            format!("source={}", text(&self.source)?),
            format!("target={target}"),
            format!("readonly={}", !self.writable),
        ];
        line.write_record(fields).cannot("write CSV")?;
        Ok(String::from_utf8_lossy(&line.into_inner().cannot("write CSV")?).trim_end().to_owned())
    }
}

/// Also respells the rules without links, since the host's links are not in the container.
pub fn plan(policy: &mut Policy, paths: &SandboxPaths, invocation: &mut Invocation) -> Result<Vec<Mount>> {
    let (platform, caller) = (
        Platform::predicted(paths.clone(), None, Machine::Host),
        Caller { home: invocation.caller.home.clone(), ..Caller::default() },
    );
    let on_host = resolve(policy, &platform, &caller, Extras::default())?;
    let mut wanted: BTreeMap<PathBuf, bool> =
        on_host.granted().map(|(path, writable)| (path.to_owned(), writable)).collect();
    let (files, state) = (&mut policy.permissions.file_system, real(&paths.state));
    if let Some(grant) = wanted.keys().find(|grant| state.starts_with(grant)) {
        return Err(Error::invalid(format!(
            "{} holds holdpen's state, which no container may have; grant folders within it, or set HOLDPEN_HOME elsewhere",
            show(grant)
        )));
    }
    // A grant that the host has refused stays as it was written, and is refused again inside.
    for path in files
        .read
        .iter_mut()
        .chain(&mut files.write)
        .filter(|path| on_host.granted().any(|(grant, _)| grant == real(path)))
    {
        path.0 = real(path);
    }
    let resolved: Vec<Denial> = files
        .denied
        .iter()
        .map(|denial| denial.clone().map_path(|path| Ok(real(path))))
        .collect::<Result<_>>()?;
    files
        .denied
        .extend(resolved.into_iter().filter(|denial| !files.denied.contains(denial)).collect::<Vec<_>>());
    for list in [&mut files.unprotected, &mut policy.settings.own_files] {
        list.extend(list.iter().map(|path| RawPath(real(path))).collect::<Vec<_>>());
    }
    policy.permissions.network.sockets = on_host.granted_sockets().to_vec();
    invocation.env.insert("PWD".into(), holdpen_model::RawString::new(&invocation.cwd.0));
    invocation.caller.logical_folder = None;

    wanted.retain(|path, _| !THE_IMAGES.iter().any(|own| path.starts_with(own)));
    let lent = invocation
        .programs
        .iter()
        .chain(&invocation.caller.tool_paths)
        .filter(|path| may_lend(&on_host, path));
    for path in lent.chain(on_host.granted_sockets()) {
        wanted.entry(path.0.clone()).or_insert(false);
    }
    wanted.insert(paths.home_store.0.clone(), true);
    let mut mounts: Vec<Mount> = Vec::new();
    for (path, writable) in wanted {
        // Beneath a writable mount, a command could swap the source for a link before Docker opens it.
        let mount = Mount::new(&path, &path, writable);
        mounts.extend((!mounts.iter().any(|outer| outer.holds(&mount))).then_some(mount));
    }
    // Docker would make the points for other mounts in the stored folder, as root.
    let is_tmp_free = !mounts.iter().any(|mount| mount.target.starts_with("/tmp"));
    mounts.extend(
        paths.tmp_store.iter().filter(|_| is_tmp_free).map(|store| Mount::new(store, "/tmp".as_ref(), true)),
    );
    Ok(mounts)
}
