//! What programs need in order to start: the system's folders, a little of `/etc`, and toolchains.

use std::path::{Path, PathBuf};

use holdpen_model::command::Caller;
use holdpen_model::rules::{Mark, Zone};

use super::host::Found;
use super::{Landmark, Survey};

const SYSTEM: &str =
    "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store /gnu/store /sys/devices/system/cpu";

/// Left out on purpose: `ssl/private`, and `npmrc`, `pip.conf` and `ssh`, which may hold tokens.
const ETC: &str = "\
    ld.so.cache alternatives ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/tls/cert.pem \
    pki/tls/openssl.cnf pki/ca-trust ca-certificates/extracted crypto-policies localtime timezone os-release \
    services protocols mime.types locale.alias gitconfig inputrc terminfo fonts maven";
/// Settings of runtimes, whose names carry a version.
const ETC_PREFIXES: [&str; 4] = ["java", "python3", "php", "ld-musl"];

/// The host's `hosts` and resolver mean nothing inside, so they are replaced even where `/etc` is granted.
const GENERATED: [(&str, bool); 5] =
    [("passwd", false), ("group", false), ("hosts", true), ("resolv.conf", true), ("nsswitch.conf", true)];

/// A folder that holds one of these is one toolchain's own, and is needed whole.
const INSTALL_MARKERS: [&str; 8] = [
    "conda-meta",
    "pyvenv.cfg",
    "lib/node_modules",
    "lib/jrt-fs.jar",
    "pkg/tool",
    "Cellar",
    "versions",
    "installs",
];
const CREDENTIAL_FILES: [&str; 5] = ["etc/npmrc", ".condarc", "condarc", "pip.conf", "etc/pip.conf"];
/// Where the links in `~/.local/bin` lead.
const LOCAL_TOOLS: [&str; 4] = ["pipx/venvs", "share/pipx/venvs", "share/uv/python", "share/uv/tools"];

impl Survey {
    pub(super) fn add_runtime(&mut self, caller: &Caller) {
        let etc = Path::new("/etc");
        let entries = std::fs::read_dir(etc).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let versioned = entries.filter(|name| {
            ETC_PREFIXES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        });
        let of_etc = ETC.split(' ').map(|name| etc.join(name)).chain(versioned.map(|name| etc.join(name)));
        for path in SYSTEM.split(' ').map(PathBuf::from).chain(of_etc) {
            self.lend(&path);
        }
        for (name, always) in GENERATED {
            let path = etc.join(name);
            self.rules.files.mark(&path, Mark::Runtime);
            if self.zone(&path) == Zone::Runtime || (always && self.zone(&path) == Zone::Read) {
                self.landmarks.insert(path, Landmark::Generated(name));
            }
        }
        for (path, text) in &caller.settings_files {
            self.rules.files.mark(path, Mark::Runtime);
            if self.zone(path) == Zone::Runtime {
                self.landmarks.insert(path.0.clone(), Landmark::Text(text.clone()));
            }
        }
        for path in &caller.tool_paths {
            self.lend(path);
        }
        for folder in &caller.path {
            self.add_tool_folder(folder, caller);
        }
    }

    /// The program that the user named, and what is installed with it.
    pub(super) fn add_program(&mut self, program: &Path) {
        let found = self.host.find(program);
        if found.is_folder() || self.planted_link(&found).is_some() {
            return;
        }
        let folder = found.real.parent().filter(|_| !self.zone(&found.real).shows_host());
        let package =
            found.real.ancestors().find(|up| up.parent().is_some_and(|up| up.ends_with("node_modules")));
        match (folder, package) {
            (Some(_), Some(package)) => drop(self.lend(package)),
            (Some(folder), None) if folder.ends_with("bin") && self.lend(folder).is_some() => {
                self.add_install(folder)
            }
            _ => {}
        }
        self.lend(program);
    }

    fn add_tool_folder(&mut self, folder: &Path, caller: &Caller) {
        let Some(found) = self.lend(folder) else { return };
        if self.host.has(&found.real.join("rustup"))
            && !caller.tool_paths.iter().any(|path| path.ends_with("toolchains"))
        {
            self.lend(&caller.home.join(".rustup/toolchains"));
            self.lend(&caller.home.join(".rustup/settings.toml"));
        }
        if ["bin", "sbin", "shims", "condabin"].iter().any(|name| found.real.ends_with(name)) {
            self.add_install(&found.real);
        }
    }

    /// Adds what lies beside a folder of programs.
    fn add_install(&mut self, programs: &Path) {
        let Some(prefix) = programs.parent().filter(|prefix| !self.zone(prefix).shows_host()) else { return };
        let is_local = prefix.ends_with(".local");
        if self.home.starts_with(prefix) {
            return;
        }
        if !is_local && INSTALL_MARKERS.iter().any(|marker| self.host.has(&prefix.join(marker))) {
            self.lend(prefix);
            for file in CREDENTIAL_FILES.map(|name| prefix.join(name)) {
                let found = self.host.find(&file);
                if found.kind.is_some() && self.zone(&found.real) == Zone::Runtime {
                    // Empty and not closed, since tools give up on a settings file that they cannot read.
                    self.landmarks.insert(found.real, Landmark::Text(String::new()));
                }
            }
            return;
        }
        let tools = LOCAL_TOOLS.into_iter().filter(|_| is_local);
        for name in ["lib", "lib64", "libexec", "include"].into_iter().chain(tools) {
            self.lend(&prefix.join(name));
        }
    }

    /// Returns what it found, if that was not yet visible.
    fn lend(&mut self, path: &Path) -> Option<Found> {
        let found = self.host.find(path);
        let is_wide = self.home.starts_with(&found.real)
            || self
                .landmarks
                .get(&found.real)
                .is_some_and(|landmark| matches!(landmark, Landmark::Private(_)));
        let is_special = found.real.starts_with("/proc") || found.real.starts_with("/dev");
        if found.landmark().is_none() || is_wide || is_special || self.planted_link(&found).is_some() {
            return None;
        }
        self.show_links(&found);
        if self.zone(&found.real).shows_host() {
            return None;
        }
        self.mark(&found, Mark::Runtime);
        (self.zone(&found.real) == Zone::Runtime).then(|| {
            self.runtime.retain(|inner| !inner.starts_with(&found.real));
            self.runtime.insert(found.real.clone());
            found
        })
    }
}
