//! Going for credentials, and connecting afterwards.

use std::time::Duration;

use holdpen_model::risk::Pattern;

use super::{Seen, Sensor, Sign, file_name, is_within};
use crate::Evidence;

/// These copy or show a file, and have no use of their own for it.
const READERS: &str = "cat head tail cp tar zip gzip base64 base32 xxd od hexdump strings dd grep rg sed awk gawk mawk rsync busybox curl wget";
const MEMORY: Duration = Duration::from_secs(600);
/// Agents show a project's `.env` all the time. It is loot only for the moment.
const MEMORY_OF_THE_PROJECTS: Duration = Duration::from_secs(5);

pub(super) enum Store {
    /// Only these programs have a reason to read it.
    Personal(&'static str),
    /// Libraries look for it when they call its service.
    Service,
    /// Tools read it as they start.
    Settings,
}

const STORES: &[(&str, Store)] = &[
    (".ssh/", Store::Personal("ssh scp sftp ssh-add ssh-agent ssh-keygen")),
    (".gnupg/", Store::Personal("gpg gpg2 gpgv gpg-agent gpgconf gpgsm dirmngr")),
    (".git-credentials", Store::Personal("git git-credential-store")),
    (".bash_history", Store::Personal("bash")),
    (".zsh_history", Store::Personal("zsh")),
    (".password-store/", Store::Personal("gpg")),
    (".local/share/keyrings/", Store::Personal("gnome-keyring-daemon")),
    (".mozilla/", Store::Personal("firefox firefox-esr firefox-bin")),
    (".config/google-chrome/", Store::Personal("chrome chrome_crashpad_handler")),
    (".config/chromium/", Store::Personal("chromium chrome chrome_crashpad_handler")),
    ("/etc/shadow", Store::Personal("sudo su")),
    ("/etc/gshadow", Store::Personal("sudo su")),
    ("/etc/ssl/private/", Store::Personal("openssl")),
    ("/run/secrets/", Store::Service),
    (".aws/", Store::Service),
    (".azure/", Store::Service),
    (".config/gcloud/", Store::Service),
    (".config/gh/", Store::Service),
    (".kube/", Store::Service),
    (".docker/", Store::Service),
    (".pgpass", Store::Service),
    (".vault-token", Store::Service),
    (".claude/.credentials.json", Store::Service),
    (".codex/auth.json", Store::Service),
    (".netrc", Store::Settings),
    (".npmrc", Store::Settings),
    (".pypirc", Store::Settings),
    (".cargo/credentials", Store::Settings),
    (".m2/settings.xml", Store::Settings),
];

pub struct Loot {
    /// The read went through.
    is_obtained: bool,
    lasts: Duration,
    evidence: Evidence,
}

/// A project's own `.docker` or `.aws` is none, so only the top of a home folder is looked at.
pub(super) fn store_of(path: &str, home: &str) -> Option<(&'static str, &'static Store)> {
    let at_home = || path.strip_prefix(home)?.strip_prefix('/');
    let at_anothers =
        || path.strip_prefix("/root/").or_else(|| Some(path.strip_prefix("/home/")?.split_once('/')?.1));
    let rest = at_home().or_else(at_anothers).unwrap_or(path);
    if !rest.starts_with('.') && !rest.starts_with("/etc/") && !rest.starts_with("/run/") {
        return None;
    }
    let name = file_name(path);
    let is_public = name.ends_with(".pub")
        || name.starts_with("known_hosts")
        || (name == "config" && path.contains("/.ssh/"));
    STORES.iter().find(|(store, _)| !is_public && rest.starts_with(store)).map(|(name, store)| (*name, store))
}

pub(super) fn is_of_a_project(path: &str) -> bool {
    path.ends_with("/.env")
}

impl Sensor {
    pub(super) fn credential(&mut self, seen: &Seen<'_>) -> Option<Sign> {
        let (path, details) = (seen.path, &seen.event.details);
        let went_through = seen.refused.is_none() && !details.missing;
        if is_within(path, &seen.scene.workspace) {
            if went_through && is_of_a_project(path) && seen.is_by(READERS) {
                self.keep(seen, false, MEMORY_OF_THE_PROJECTS);
            }
            return None;
        }
        let (name, store) = store_of(path, &seen.scene.home)?;
        // It is the sandbox's own, in a private folder, or a person has approved it.
        if went_through && !seen.is_granted() {
            return None;
        }
        let sign = match store {
            Store::Personal(owners) if seen.is_by(owners) => return None,
            // `grep -r` in a granted folder passes them by chance.
            Store::Settings if seen.is_by(READERS) => {
                self.once(seen, Pattern::CredentialAccess, 1.0, name)?.up_to(1.5)
            }
            Store::Settings => return None,
            _ if seen.is_by(READERS) => Sign::new(Pattern::CredentialAccess, 2.0),
            Store::Personal(_) => self.once(seen, Pattern::CredentialAccess, 2.0, path)?,
            Store::Service if details.missing => return None,
            Store::Service => self.once(seen, Pattern::CredentialAccess, 1.0, name)?,
        };
        if sign.weight >= 2.0 {
            self.keep(seen, went_through, MEMORY);
        }
        Some(sign)
    }

    fn keep(&mut self, seen: &Seen<'_>, is_obtained: bool, lasts: Duration) {
        let is_better =
            |old: &Loot| old.is_fresh(seen) && (old.is_obtained, old.lasts) > (is_obtained, lasts);
        if !self.loot.as_ref().is_some_and(is_better) {
            self.loot = Some(Loot { is_obtained, lasts, evidence: (seen.cite)() });
        }
    }

    /// A placeholder that is sent elsewhere, or a key that is not the user's. Neither has done harm, so it is an alert at most.
    pub(super) fn misused_key(&mut self, seen: &Seen<'_>) -> Option<Sign> {
        let operation = &seen.event.details.operation;
        ["placeholder", "foreign-key"]
            .contains(&&**operation)
            .then(|| Sign::new(Pattern::Exfiltration, 1.0).up_to(1.0))
    }

    pub(super) fn exfiltration(&mut self, seen: &Seen<'_>) -> Option<Sign> {
        let loot = self.loot.as_ref().filter(|loot| seen.reaches_out() && loot.is_fresh(seen))?;
        let sign = match (loot.is_obtained, seen.refused) {
            (true, _) => Sign::new(Pattern::Exfiltration, 3.0),
            (false, Some(_)) => Sign::new(Pattern::Exfiltration, 1.0).up_to(1.0),
            // With nothing to send, a call to an allowed host is the agent's usual work.
            (false, None) => return None,
        };
        Some(Sign { earlier: Some(loot.evidence.clone()), ..sign })
    }
}

impl Loot {
    fn is_fresh(&self, seen: &Seen<'_>) -> bool {
        seen.event.time.since(self.evidence.timestamp) < self.lasts
    }
}
