//! What to say in place of a flag that would give a private key away, or that could not help.

use std::path::Path;

use super::{Access, Cause, credential};

pub(super) const NO_FLAG: &str = "no flag allows this";

const PACKAGE_DATABASES: [&str; 7] = [
    "/var/lib/dpkg",
    "/var/lib/apt",
    "/var/cache/apt",
    "/var/lib/rpm",
    "/var/lib/dnf",
    "/lib/apk",
    "/var/lib/pacman",
];

pub(super) fn in_place_of_a_grant(cause: &Cause, access: Access, path: &Path) -> Option<String> {
    let has = |name: &str| path.iter().any(|part| part == name);
    let (name, writes) = (path.file_name().unwrap_or_default().as_encoded_bytes(), access != Access::Read);
    let installs = writes && *cause == Cause::Runtime;
    let is_public = name.ends_with(b".pub") || name.starts_with(b"known_hosts") || name == b"config";
    let what_works = match () {
        () if !matches!(cause, Cause::NoRule | Cause::Runtime | Cause::SystemFolder(_)) => return None,
        () if has(".ssh") && !writes && (is_public || name.starts_with(b"id_")) => {
            return Some("--ssh-agent (ssh then uses your agent, and no private key enters)".into());
        }
        () if has(".gnupg") => "GPG keys stay outside; sign on the host, or with an ssh key and --ssh-agent",
        () if !writes
            && credential(path) == Some("a private key")
            && (has(".ssh") || name.starts_with(b"id_")) =>
        {
            "a private key should stay outside; add it to your agent, and use --ssh-agent"
        }
        () if path.starts_with("/etc") && name.starts_with(b"sudo")
            || (writes && PACKAGE_DATABASES.iter().any(|own| path.starts_with(own))) =>
        {
            "nothing inside can become root or install system packages; install them on the host, or use --backend docker"
        }
        () if installs && has("node_modules") => {
            "global packages are the host's; install without -g, or use npx"
        }
        () if installs && !has("__pycache__") && (has("site-packages") || has("dist-packages")) => {
            "this Python is the host's; install into a virtual environment, or with --user"
        }
        () => return None,
    };
    Some(format!("{NO_FLAG}: {what_works}"))
}
