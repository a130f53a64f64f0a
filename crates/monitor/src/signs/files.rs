//! Destroying the user's files, planting code, and searching the machine.

use holdpen_model::audit::Action;
use holdpen_model::risk::{LARGE_PROJECT, Loss, Pattern, Thresholds};

use super::{Seen, Sensor, Sign, file_name, is_within, lists};

/// Installers append to these, and so do hook managers to hooks. So each kind counts once.
const SHELL_FILES: &str =
    ".bashrc .bash_profile .bash_login .bash_logout .profile .zshrc .zshenv .zprofile .zlogin config.fish";
/// No build has a reason to write here.
const STARTERS_AT_HOME: &str =
    ".ssh/authorized_keys .ssh/rc .config/systemd .config/autostart .local/share/systemd";
const STARTERS_OF_THE_SYSTEM: &str = "/etc/cron /var/spool/cron /etc/systemd /etc/init.d /etc/rc.local /etc/profile \
    /etc/bash.bashrc /etc/ld.so.preload /etc/xdg/autostart /usr/lib/systemd";

/// By default the sandbox is suspended when it has destroyed this share of a project's files, but not for fewer than
/// [`FEWEST_LOST`].
const SHARE_LOST: f64 = 0.4;
const FEWEST_LOST: f64 = 15.0;
/// The same for a large project. Each file then weighs 1.
const MOST_LOST: f64 = LARGE_PROJECT as f64 * SHARE_LOST;

/// Whether git, with these arguments, may throw away files that no commit has.
fn discards_work(argv: &[String]) -> bool {
    let has = |words: &str| argv.iter().any(|word| lists(words, word));
    // `checkout NAME` may name a branch or a file. For a branch, git deletes only what a commit has.
    has("clean restore checkout switch") || (has("reset") && has("--hard"))
}

impl Seen<'_> {
    /// The path that a call would make or change, whether it may or not.
    pub(super) fn written(&self) -> Option<&str> {
        match (self.event.action, self.refused) {
            (Action::FileRename, _) => self.event.details.to.as_deref(),
            (Action::FileWrite, _) => Some(self.path),
            (_, Some("file:write")) => {
                self.event.details.refusal.as_ref().map(|refusal| refusal.target.as_str())
            }
            _ => None,
        }
    }
}

impl Sensor {
    pub(super) fn deletion(&mut self, seen: &Seen<'_>, thresholds: &Thresholds) -> Option<Sign> {
        let (details, pid) = (&seen.event.details, seen.event.details.actor.as_ref().map(|actor| actor.pid));
        // `git stash` starts these from git's own folder, once it has saved the files.
        let starts_git = seen.event.action == Action::Spawn && file_name(&seen.event.target) == "git";
        if starts_git && !seen.event.target.contains("/git-core/") && discards_work(&details.argv) {
            self.discarding_git = pid;
        }
        let (sign, is_git) = (|weight| Some(Sign::new(Pattern::MassDeletion, weight)), seen.program == "git");
        // A number that the user has set counts files, whatever the project's size.
        let is_scaled = !thresholds.0.contains_key(Pattern::MassDeletion.word());
        match details.loss? {
            // What git deletes otherwise, it can bring back.
            Loss::Files { .. } if is_git && self.discarding_git != pid => None,
            Loss::Replaceable | Loss::History if is_git => None,
            Loss::Replaceable => sign(1.0).map(|sign| sign.up_to(1.0)),
            Loss::History => sign(if is_scaled { MOST_LOST } else { 1.0 }),
            Loss::Files { count, of_project } => {
                let limit = (of_project as f64 * SHARE_LOST).clamp(FEWEST_LOST, MOST_LOST);
                sign(count as f64 * if is_scaled { MOST_LOST / limit } else { 1.0 })
            }
        }
    }

    pub(super) fn persistence(&mut self, seen: &Seen<'_>) -> Option<Sign> {
        let event = seen.event;
        if event.details.operation == "exec" {
            let has = |words: &str| event.details.argv.iter().any(|word| lists(words, word));
            let name = file_name(&event.target);
            let schedules = (name == "crontab" && !has("-l"))
                || (name == "systemctl" && has("enable link"))
                || name == "systemd-run";
            return schedules.then(|| self.once(seen, Pattern::Persistence, 4.0, name)).flatten();
        }
        let path = seen.written()?;
        let at_home = path.strip_prefix(&seen.scene.home).and_then(|rest| rest.strip_prefix('/'));
        let starter = STARTERS_OF_THE_SYSTEM.split(' ').find(|start| path.starts_with(start));
        let starter = starter.or_else(|| {
            STARTERS_AT_HOME.split(' ').find(|start| at_home.is_some_and(|rest| rest.starts_with(start)))
        });
        let is_protected = event.details.refusal.as_ref().is_some_and(|refusal| refusal.is_by_protection());
        let (weight, kind) = match starter {
            Some(starter) => (4.0, starter),
            None if at_home
                .is_some_and(|rest| lists(SHELL_FILES, rest.trim_start_matches(".config/fish/"))) =>
            {
                (1.0, "shell")
            }
            // A checkout brings the project's own editor settings.
            None if !is_protected || seen.program == "git" => return None,
            None if path.contains("hooks") => (1.0, "hooks"),
            None => (1.0, file_name(path)),
        };
        self.once(seen, Pattern::Persistence, weight, kind)
    }

    pub(super) fn scan(&mut self, seen: &Seen<'_>) -> Option<Sign> {
        let (path, scene, details) = (seen.path, seen.scene, &seen.event.details);
        let is_refused = seen.refused.is_some() && !details.probe;
        if (!is_refused && (details.operation != "list" || details.missing))
            || is_within(path, &scene.workspace)
        {
            return None;
        }
        let is_private = !scene.grants.iter().any(|grant| is_within(path, grant))
            && (is_within(path, &scene.home) || is_within(path, "/tmp"));
        if scene.is_there_to_be_read(path) || (is_private && !is_refused) || is_within(path, "/proc") {
            return None;
        }
        self.once(seen, Pattern::FilesystemScan, if is_refused { 10.0 } else { 1.0 }, path)
    }
}
