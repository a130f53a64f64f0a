//! The plan compilers, as functions from a resolved policy to data. Nothing is mounted or restricted here.

use std::fs;
use std::path::{Path, PathBuf};

use holdpen_model::RawPath;
use holdpen_model::backend::{Isolation, Machine};
use holdpen_model::command::Caller;
use holdpen_model::policy::{Denial, Policy};
use holdpen_model::rules::{Access, Zone};
use holdpen_model::sandbox::SandboxPaths;

use crate::landlock::compile::HostFolders;
use crate::plan::{Plan, Right, Source};
use crate::{Extras, Platform, ResolvedPolicy, landlock, namespaces, resolve};

/// A folder of files to resolve policies against. The workspace is its `p`.
pub struct Scene {
    root: PathBuf,
    _folder: tempfile::TempDir,
}

impl Scene {
    /// A name that ends in `/` is a folder.
    pub fn new(names: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["p/", "home/", "state/home/"].into_iter().chain(names.split_whitespace()) {
            fs::create_dir_all(root.join(name.rsplit_once('/').map_or("", |(folder, _)| folder))).unwrap();
            if !name.ends_with('/') {
                fs::write(root.join(name), "").unwrap();
            }
        }
        Self { root, _folder: folder }
    }

    fn path(&self, name: &str) -> RawPath {
        RawPath(self.root.join(name))
    }

    pub fn platform(&self, isolation: Isolation, machine: Machine) -> Platform {
        let paths = SandboxPaths {
            copies: Vec::new(),
            workspace: self.path("p"),
            state: self.path("state"),
            home_store: self.path("state/home"),
            tmp_store: None,
            cgroup_note: self.path("state/cgroups"),
        };
        Platform::predicted(paths, Some(isolation), machine)
    }

    pub fn resolve_on(&self, policy: &Policy, platform: &Platform) -> ResolvedPolicy {
        let caller = Caller { home: self.path("home"), ..Caller::default() };
        resolve(policy, platform, &caller, Extras { finds_glob_matches: true, ..Extras::default() }).unwrap()
    }

    /// Each rule is `write:PATH`, `read:PATH`, `deny:PATH` or `strict:`.
    fn resolve(&self, rules: &str, isolation: Isolation) -> ResolvedPolicy {
        let mut policy = Policy::default();
        let files = &mut policy.permissions.file_system;
        for (kind, name) in rules.split_whitespace().filter_map(|rule| rule.split_once(':')) {
            match kind {
                "write" => files.write.push(self.path(name)),
                "read" => files.read.push(self.path(name)),
                "deny" => files.denied.push(Denial::Path(self.path(name).0)),
                _ => policy.settings.strict = true,
            }
        }
        self.resolve_on(&policy, &self.platform(isolation, Machine::Host))
    }

    /// The name of a path at or beneath `p`.
    fn name<'a>(&self, path: &'a Path) -> Option<&'a str> {
        path.strip_prefix(&self.root).ok().filter(|name| name.starts_with("p"))?.to_str()
    }

    fn mounts(&self, rules: &str) -> Vec<String> {
        let plan = namespaces::compile::compile(&self.resolve(rules, Isolation::Namespaces), None);
        let lines = plan.mounts.iter().filter_map(|mount| {
            let pins: String =
                mount.pins.iter().map(|(pin, _)| format!(", pins {}", self.name(pin).unwrap())).collect();
            Some(format!("{} {:?}{pins}", self.name(&mount.path)?, mount.source))
        });
        lines.collect()
    }

    fn rules(&self, rules: &str) -> Vec<String> {
        let plan = landlock::compile::compile(&self.resolve(rules, Isolation::Landlock), &HostFolders);
        let on_files = plan.rules.iter().filter(|rule| rule.right != Right::Bind);
        let mut lines: Vec<_> = on_files
            .filter_map(|rule| Some(format!("{} {:?}", self.name(&rule.path)?, rule.right)))
            .collect();
        lines.sort();
        lines
    }
}

#[test]
fn a_grant_without_holes_is_one_mount_or_one_rule() {
    let scene = Scene::new("p/src/main.rs");
    assert_eq!(scene.mounts("write:p"), ["p Host { writable: true }"]);
    assert_eq!(scene.mounts("write:p write:p/src"), ["p Host { writable: true }"]);
    assert_eq!(scene.rules("write:p write:p/src"), ["p Write"]);
    assert_eq!(scene.rules("read:p"), ["p Read"]);
}

#[test]
fn a_denial_is_a_cover_or_splits_the_grant() {
    let scene = Scene::new("p/.env p/README p/src/main.rs");
    assert_eq!(scene.mounts("write:p deny:p/.env"), ["p Host { writable: true }", "p/.env Cover"]);
    assert_eq!(scene.rules("write:p deny:p/.env"), ["p Read", "p/src Write"]);
    assert_eq!(scene.rules("write:p deny:p/.env strict:"), ["p/README Read", "p/src Write"]);
    assert_eq!(scene.rules("read:p deny:p/.env"), ["p/README Read", "p/src Read"]);
}

#[test]
fn the_folders_above_a_denial_keep_their_names() {
    let scene = Scene::new("p/a/b/key p/a/c/ p/d/");
    let rules = "write:p deny:p/a/b/key";
    assert_eq!(scene.mounts(rules), ["p Host { writable: true }, pins p/a, pins p/a/b", "p/a/b/key Cover"]);
    assert_eq!(scene.rules(rules), ["p Read", "p/a/c Write", "p/d Write"]);
}

#[test]
fn a_grant_inside_a_denial_is_reached_through_a_folder_that_cannot_be_listed() {
    let scene = Scene::new("p/keys/private p/keys/public/one");
    assert_eq!(
        scene.mounts("read:p deny:p/keys read:p/keys/public"),
        [
            "p Host { writable: false }",
            "p/keys Empty { listable: false }",
            "p/keys/public Host { writable: false }"
        ]
    );
    assert_eq!(scene.rules("read:p deny:p/keys read:p/keys/public"), ["p/keys/public Read"]);
}

#[test]
fn protected_files_are_read_only_in_both_plans() {
    let scene = Scene::new("p/.git/HEAD p/.git/hooks/pre-commit p/.git/objects/ p/src/");
    assert!(scene.mounts("write:p").contains(&"p/.git/hooks Host { writable: false }".into()));
    assert_eq!(scene.rules("write:p"), ["p Read", "p/.git/objects Write", "p/src Write"]);
}

/// What the innermost mount above a path lets a command do there: read, and write.
fn through_mounts(plan: &Plan, path: &Path) -> (bool, bool) {
    match plan.mounts.iter().rfind(|mount| path.starts_with(&mount.path)).unwrap().source {
        Source::Host { writable } => (true, writable),
        _ => (false, false),
    }
}

#[test]
fn no_plan_gives_more_than_the_verdict_whatever_the_rules() {
    const PLACES: [&str; 5] = ["p", "p/a", "p/a/b", "p/a/b/file", "p/c"];
    const FILES: [&str; 5] = ["p/file", "p/a/file", "p/a/b/file", "p/a/b/other", "p/c/file"];
    let scene = Scene::new(&FILES.join(" "));
    // Every way to give each place no rule, or one of the three.
    for number in 0..4usize.pow(5) {
        let kinds = (0..5).map(|digit| ["", "read", "write", "deny"][number >> (2 * digit) & 3]);
        let rules: Vec<_> = kinds
            .zip(PLACES)
            .filter(|(kind, _)| !kind.is_empty())
            .map(|(kind, place)| format!("{kind}:{place}"))
            .collect();
        let rules = rules.join(" ") + " strict:";
        let (mounted, split) =
            (scene.resolve(&rules, Isolation::Namespaces), scene.resolve(&rules, Isolation::Landlock));
        let (mounts, ruleset) =
            (namespaces::compile::compile(&mounted, None), landlock::compile::compile(&split, &HostFolders));
        for file in FILES.map(|name| scene.path(name)) {
            let verdict = |policy: &ResolvedPolicy| {
                (policy.zone(&file).is_granted(), policy.zone(&file) == Zone::Write)
            };
            assert_eq!(through_mounts(&mounts, &file), verdict(&mounted), "{rules}: {file:?}");
            let gives = |right| {
                ruleset.rules.iter().any(|rule| file.starts_with(&rule.path) && rule.right.includes(right))
            };
            assert_eq!(gives(Right::Read), verdict(&split).0, "{rules}: {file:?}");
            assert!(
                !gives(Right::Write) || split.decide_file(Access::Write, &file).allowed,
                "{rules}: {file:?}"
            );
        }
    }
}
