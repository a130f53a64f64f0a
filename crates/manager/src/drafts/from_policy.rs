//! Writes out the rules that a sandbox had already. A list in a file replaces, so none may be left out.

use std::path::{Path, PathBuf};

use holdpen_model::RawPath;
use holdpen_model::policy::{
    Defaults, Denial, Folders, Permissions, QuotaKind, SYSTEM_FOLDERS, SecretSource,
};
use holdpen_model::sandbox::Sandbox;
use holdpen_model::text::encode;

use super::{
    CALLS, DENIED, DENIED_HOSTS, HOSTS, Key, PolicyDraft, READ, REQUESTS, SOCKETS, UNPROTECTED, WRITE, spelt,
};
use crate::profiles::ProfileRules;

const GIVEN: &str = "the sandbox had this";

/// So that the file also serves in another checkout, and for another user.
pub fn portable(path: &Path, folders: &Folders) -> PathBuf {
    match (path.strip_prefix(&folders.current), path.strip_prefix(&folders.home)) {
        (Ok(rest), _) if folders.current != folders.home => Path::new(".").join(rest),
        (_, Ok(rest)) => Path::new("~").join(rest),
        _ => path.to_owned(),
    }
    .components()
    .collect()
}

impl PolicyDraft {
    /// What its `profiles` bring is left to them.
    pub(super) fn of(sandbox: &Sandbox, profiles: &[ProfileRules], folders: &Folders) -> Self {
        let (mut draft, usual) = (Self::default(), Permissions::default());
        let (permissions, settings) = (&sandbox.policy.permissions, &sandbox.policy.settings);
        let (files, network) = (&permissions.file_system, &permissions.network);
        let of_profiles: Vec<&RawPath> =
            profiles.iter().flat_map(|one| one.read.iter().chain(&one.write)).collect();
        let is_own =
            |path: &&RawPath| !of_profiles.contains(path) && (sandbox.one_off || **path != sandbox.root_path);
        for (key, paths) in [
            (READ, &files.read),
            (WRITE, &files.write),
            (UNPROTECTED, &files.unprotected),
            (SOCKETS, &network.sockets),
        ] {
            for path in paths.iter().filter(is_own) {
                draft.add(
                    key,
                    encode(portable(path, folders)),
                    if *path == sandbox.root_path { "the project" } else { GIVEN },
                    true,
                );
            }
        }
        if files.write.is_empty() {
            draft.list(WRITE);
        }
        // The default denials matter only beneath a grant of everything, and to write them would seal them.
        let matters = |path: &PathBuf| {
            files.read.iter().chain(&files.write).any(|grant| path.starts_with(grant))
                || settings.restated_denials.contains(&RawPath::new(path))
        };
        let is_default = |denial: &Denial| matches!(denial, Denial::Path(path) if SYSTEM_FOLDERS.iter().any(|own| path == *own) && !matters(path));
        let denials = files
            .denied
            .iter()
            .filter(|denial| !is_default(denial))
            .filter_map(|denial| denial.clone().map_path(|path| Ok(portable(path, folders))).ok());
        draft.keep(DENIED, denials);
        draft.keep(("", "profiles"), &settings.profiles);
        draft.keep(
            HOSTS,
            network
                .allowed
                .iter()
                .filter(|rule| !profiles.iter().any(|profile| profile.hosts.contains(rule))),
        );
        draft.keep(
            REQUESTS,
            network.allowed_http.iter().filter(|rule| !settings.profile_requests.contains(rule)),
        );
        draft.keep(("permissions.network", "deniedHttp"), &network.denied_http);
        draft.keep(("permissions.network", "foreignKeys"), &network.foreign_keys);
        draft.keep(("permissions", "secrets"), &permissions.secrets);
        for (name, source) in &settings.secret_sources {
            match source {
                SecretSource::File(file) => draft.keep(
                    ("permissions", "secretFiles"),
                    [format!("{name}={}", encode(portable(file, folders)))],
                ),
                SecretSource::Command(hook) => {
                    draft.keep(("permissions", "secretCommands"), [format!("{name}={}", hook.line)])
                }
                SecretSource::Given => {}
            }
        }
        draft.keep(("permissions", "devices"), &permissions.devices);
        draft.keep(DENIED_HOSTS, &network.denied);
        draft.keep(("permissions.network", "hosts"), &network.hosts);
        draft.keep(("permissions.network", "publish"), &network.publish);
        draft.keep(("permissions.systemCalls", "denied"), &permissions.system_calls.denied);
        let is_the_profiles =
            |name: &String| profiles.iter().flat_map(|profile| &profile.env).any(|rule| rule.name == *name);
        permissions
            .env
            .iter()
            .filter(|name| !is_the_profiles(name))
            .for_each(|name| draft.add(("permissions", "env"), name, "its value is the caller's", true));
        if permissions.system_calls.allowed != usual.system_calls.allowed {
            draft.keep_calls(permissions);
        }
        let levels = [
            ("ask", spelt(&permissions.ask), spelt(&usual.ask)),
            ("sshAgent", spelt(&permissions.ssh_agent), spelt(&usual.ssh_agent)),
            ("explain", spelt(&(permissions.explain && settings.agent.is_empty())), spelt(&usual.explain)),
            ("hideLogin", spelt(&permissions.hide_login), spelt(&usual.hide_login)),
            ("gpu", spelt(&permissions.gpu), spelt(&usual.gpu)),
            ("audit", spelt(&permissions.audit), spelt(&usual.audit)),
            ("monitor", spelt(&permissions.monitor), spelt(&usual.monitor)),
        ];
        draft.values.extend(
            levels
                .into_iter()
                .filter(|(_, own, usual)| own != usual)
                .map(|(key, own, _)| (("permissions", key), own)),
        );
        for kind in QuotaKind::ALL
            .into_iter()
            .filter(|kind| sandbox.policy.quota.get(*kind) != Defaults::Run.quota().get(*kind))
        {
            draft.values.insert(
                ("quota", kind.word()),
                sandbox.policy.quota.get(kind).map_or(spelt(&"none"), |limit| limit.to_string()),
            );
        }
        draft.notes.extend(
            (!permissions.thresholds.is_empty()).then(|| "The monitor's thresholds are left out.".into()),
        );
        draft
    }

    pub(super) fn keep_calls(&mut self, permissions: &Permissions) {
        self.list(CALLS);
        self.keep(CALLS, &permissions.system_calls.allowed);
    }

    fn keep(&mut self, key: Key, rules: impl IntoIterator<Item = impl ToString>) {
        rules.into_iter().for_each(|rule| self.add(key, rule, GIVEN, true));
    }
}
