//! What programs need in order to start: the system's folders, a little of `/etc`, and toolchains.

use std::path::{Path, PathBuf};

use holdpen_model::RawPath;
use holdpen_model::command::Caller;
use holdpen_model::rules::{Mark, Zone};

use super::draft::Draft;
use super::generated;
use super::host_files::Found;
use super::resolved::Node;

const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store /gnu/store /sys/devices/system/cpu /var/lib/ca-certificates";

/// Left out on purpose: `ssl/private`, and `npmrc`, `pip.conf` and `ssh`, which may hold tokens.
const ETC: &str = "\
    ld.so.cache alternatives ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/tls/cert.pem \
    pki/tls/openssl.cnf pki/ca-trust ca-certificates/extracted crypto-policies localtime timezone os-release \
    services protocols mime.types locale.alias gitconfig inputrc terminfo fonts maven ld.so.conf ld.so.conf.d chromium.d gdb \
    ssl/ca-bundle.pem postgresql-common R debian_version";
/// Settings of runtimes, whose names carry a version.
const ETC_PREFIXES: [&str; 4] = ["java", "python3", "php", "ld-musl"];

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

pub fn add(draft: &mut Draft, caller: &Caller, programs: &[RawPath]) {
    let etc = Path::new("/etc");
    let entries = std::fs::read_dir(etc).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let versioned = entries.filter(|name| {
        ETC_PREFIXES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    });
    let of_etc = ETC.split(' ').map(|name| etc.join(name)).chain(versioned.map(|name| etc.join(name)));
    for path in SYSTEM.split(' ').map(PathBuf::from).chain(of_etc) {
        lend(draft, &path);
    }
    generated::add(draft, caller);
    for (path, text) in &caller.settings_files {
        draft.mark(path, Mark::Runtime);
        if draft.zone(path) == Zone::Runtime {
            draft.policy.nodes.insert(path.0.clone(), Node::Text { text: text.clone(), hides: true });
        }
    }
    for path in &caller.tool_paths {
        if let Some(found) = lend(draft, path).filter(Found::is_folder) {
            hide_credentials(draft, &found.real);
        }
    }
    for folder in &caller.path {
        add_tool_folder(draft, folder, caller);
    }
    let of_links = [caller.home.join(".local/bin"), caller.home.join("bin"), "/usr/local/bin".into()];
    for folder in caller.path.iter().filter(|folder| of_links.contains(&folder.0)) {
        add_linked_programs(draft, folder);
    }
    for program in programs {
        add_program(draft, program);
    }
    for (path, text) in &caller.trust_files {
        draft.mark(path, Mark::Runtime);
        if matches!(draft.zone(path), Zone::Runtime | Zone::Read) {
            draft.policy.nodes.insert(path.0.clone(), Node::Text { text: text.clone(), hides: false });
        }
    }
}

/// The program that the user named, and what is installed with it.
fn add_program(draft: &mut Draft, program: &Path) {
    let found = draft.host.find(program);
    if found.is_folder() || draft.planted_link(&found).is_some() {
        return;
    }
    let folder = found.real.parent().filter(|_| !draft.zone(&found.real).shows_host());
    let package =
        found.real.ancestors().find(|up| up.parent().is_some_and(|up| up.ends_with("node_modules")));
    match (folder, package) {
        (Some(_), Some(package)) => drop(lend(draft, package)),
        (Some(folder), None) if folder.ends_with("bin") && lend(draft, folder).is_some() => {
            add_install(draft, folder)
        }
        _ => {}
    }
    lend(draft, program);
}

/// Where such a link led nowhere, a shell would go on along `PATH`, and run another version without a word.
fn add_linked_programs(draft: &mut Draft, folder: &Path) {
    const MOST_LINKS: usize = 256;
    if draft.zone(folder) != Zone::Runtime {
        return;
    }
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).take(MOST_LINKS)
    {
        let real = draft.host.find(&link.path()).real;
        if !draft.zone(&real).shows_host() && holdpen_model::rules::credential(&real).is_none() {
            add_program(draft, &link.path());
        }
    }
}

fn add_tool_folder(draft: &mut Draft, folder: &Path, caller: &Caller) {
    let Some(found) = lend(draft, folder) else { return };
    if draft.host.has(&found.real.join("rustup"))
        && !caller.tool_paths.iter().any(|path| path.ends_with("toolchains"))
    {
        lend(draft, &caller.home.join(".rustup/toolchains"));
        lend(draft, &caller.home.join(".rustup/settings.toml"));
    }
    if ["bin", "sbin", "shims", "condabin"].iter().any(|name| found.real.ends_with(name)) {
        add_install(draft, &found.real);
    }
}

/// Adds what lies beside a folder of programs.
fn add_install(draft: &mut Draft, programs: &Path) {
    let Some(prefix) = programs.parent().filter(|prefix| !draft.zone(prefix).shows_host()) else { return };
    let is_local = prefix.ends_with(".local");
    if draft.policy.home.starts_with(prefix) {
        return;
    }
    if !is_local && INSTALL_MARKERS.iter().any(|marker| draft.host.has(&prefix.join(marker))) {
        lend(draft, prefix);
        return hide_credentials(draft, prefix);
    }
    let tools = LOCAL_TOOLS.into_iter().filter(|_| is_local);
    for name in ["lib", "lib64", "libexec", "include"].into_iter().chain(tools) {
        lend(draft, &prefix.join(name));
    }
}

/// Adds a path to the runtime, unless it is too wide or a command could have chosen it. Returns it if it was added.
pub fn lend(draft: &mut Draft, path: &Path) -> Option<Found> {
    let found = draft.host.find(path);
    let is_wide = draft.policy.home.starts_with(&found.real)
        || draft.policy.nodes.get(&found.real).is_some_and(|node| matches!(node, Node::Replaced(_)));
    let is_special = found.real.starts_with("/proc") || found.real.starts_with("/dev");
    if found.node().is_none() || is_wide || is_special || draft.planted_link(&found).is_some() {
        return None;
    }
    draft.show_links(&found);
    if draft.zone(&found.real).shows_host() {
        return None;
    }
    draft.add(&found, Mark::Runtime);
    (draft.zone(&found.real) == Zone::Runtime).then(|| {
        draft.policy.runtime.retain(|inner| !inner.starts_with(&found.real));
        draft.policy.runtime.insert(found.real.clone());
        found
    })
}

fn hide_credentials(draft: &mut Draft, prefix: &Path) {
    for file in CREDENTIAL_FILES.map(|name| prefix.join(name)) {
        let found = draft.host.find(&file);
        if found.kind.is_some() && draft.zone(&found.real) == Zone::Runtime {
            // Empty and not closed, since tools give up on a settings file that they cannot read.
            draft.policy.nodes.insert(found.real, Node::Text { text: String::new(), hides: true });
        }
    }
}
