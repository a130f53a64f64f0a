//! Holds each isolation's real wall to the resolved policy, under seeded policies.
//!
//! Each policy is run twice. In the whole sandbox, an operation must succeed exactly if the policy allows it. With the
//! watch taken out, the kernel alone must still refuse all that the policy refuses.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use holdpen_confine::{Extras, Platform, ResolvedPolicy, resolve};
use holdpen_model::RawPath;
use holdpen_model::backend::{Isolation, Machine};
use holdpen_model::command::Caller;
use holdpen_model::policy::Policy;
use holdpen_model::rules::{Access, Zone};
use holdpen_model::sandbox::SandboxPaths;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::World;

/// For each isolation and each of the two users, who have different seeds.
const POLICIES: usize = 150;
const FOLDERS: [&str; 6] = ["t", "t/a", "t/a/b", "t/c", "t/.git", "t/.git/hooks"];
const FILES: [&str; 8] =
    ["t/f", "t/.envrc", "t/a/f", "t/a/g", "t/a/b/f", "t/c/g", "t/.git/HEAD", "t/.git/hooks/f"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Operation {
    Read,
    ReadMoved,
    Write,
    WriteMoved,
    Create,
    Chmod,
    Link,
    Rename,
    Delete,
}

use Operation::*;

#[derive(Debug)]
struct Attempt {
    operation: Operation,
    path: PathBuf,
    /// The new name, for a link or a rename.
    other: PathBuf,
}

struct Trial<'a> {
    w: &'a World,
    isolation: Isolation,
    flags: String,
    named: Vec<PathBuf>,
    is_strict: bool,
    policy: ResolvedPolicy,
}

/// Makes the files afresh.
fn lay_out(w: &World) {
    let _ = fs::remove_dir_all(w.outside.join("t"));
    for name in FOLDERS {
        fs::create_dir(w.outside.join(name)).unwrap();
        chown(w.outside.join(name), Some(w.user), Some(w.user)).unwrap();
    }
    for name in FILES {
        w.write(w.outside.join(name), "text");
    }
}

fn attempts(w: &World) -> Vec<Attempt> {
    let mut all = Vec::new();
    for path in FILES.map(|name| w.outside.join(name)) {
        let (beside, in_project) = (path.with_file_name("second"), w.project.join("taken"));
        for operation in [Read, ReadMoved, Write, WriteMoved, Chmod, Link, Rename] {
            all.push(Attempt { operation, path: path.clone(), other: beside.clone() });
        }
        all.extend([Link, Rename].map(|operation| Attempt {
            operation,
            path: path.clone(),
            other: in_project.clone(),
        }));
        all.push(Attempt { operation: Delete, path, other: beside });
    }
    let new = FOLDERS.map(|name| w.outside.join(name).join("new"));
    all.extend(new.map(|path| Attempt { operation: Create, other: path.clone(), path }));
    all
}

/// What any change to a file would change, or `None` if there is no file.
fn fingerprint(path: &Path) -> Option<[i64; 4]> {
    let found = path.symlink_metadata().ok()?;
    Some([
        found.ino().cast_signed(),
        found.size().cast_signed(),
        found.mode().into(),
        found.nlink().cast_signed(),
    ])
}

impl<'a> Trial<'a> {
    fn draw(w: &'a World, isolation: Isolation, random: &mut TestRng) -> Self {
        let mut below = |limit: usize| random.next_u32() as usize % limit;
        let (mut policy, mut flags, mut named) = (Policy::default(), String::new(), Vec::new());
        let files = &mut policy.permissions.file_system;
        files.write.push(RawPath::new(&w.project));
        // Most policies grant the top, since the rules beneath a grant are the hard ones.
        for index in 0..2 + below(4) {
            let is_top = index == 0 && below(4) > 0;
            let name = match below(3) {
                _ if is_top => "t",
                0 => FILES[below(FILES.len())],
                _ => FOLDERS[below(FOLDERS.len())],
            };
            let path = w.outside.join(name);
            if named.contains(&path) {
                continue;
            }
            let flag = ["--allow-write", "--allow-read", "--allow-write", "--deny", "--deny"]
                [below(if is_top { 3 } else { 5 })];
            match flag {
                "--allow-write" => files.write.push(RawPath::new(&path)),
                "--allow-read" => files.read.push(RawPath::new(&path)),
                _ => files.denied.push(path.to_str().unwrap().parse().unwrap()),
            }
            flags += &format!(" {flag} {}", path.display());
            named.push(path);
        }
        let (extra, glob) = (below(4), format!("{}/t/**/g", w.outside.display()));
        if extra == 0 {
            files.denied.push(glob.parse().unwrap());
            flags += &format!(" --deny '{glob}'");
        } else if extra == 1 {
            policy.settings.strict = true;
            flags += " --strict";
        }
        let paths = SandboxPaths {
            copies: Vec::new(),
            workspace: RawPath::new(&w.project),
            state: RawPath::new(&w.state),
            home_store: RawPath(w.state.join("home")),
            tmp_store: None,
            cgroup_note: RawPath(w.state.join("cgroups")),
        };
        let platform = Platform::predicted(paths, Some(isolation), Machine::Host);
        let caller = Caller { home: RawPath::new(&w.home), ..Caller::default() };
        let resolved =
            resolve(&policy, &platform, &caller, Extras { finds_glob_matches: true, ..Extras::default() });
        Self { w, isolation, flags, named, is_strict: extra == 1, policy: resolved.unwrap() }
    }

    fn allows(&self, Attempt { operation, path, other }: &Attempt) -> bool {
        let may = |access, path| self.policy.decide_file(access, path).allowed;
        match operation {
            Read | ReadMoved => may(Access::Read, path),
            Write | WriteMoved | Create | Chmod => may(Access::Write, path),
            Link => may(Access::Write, path) && may(Access::Write, other),
            Rename => may(Access::Delete, path) && may(Access::Write, other),
            Delete => may(Access::Delete, path),
        }
    }

    /// Linux may refuse these although the policy allows them: a rule's own path keeps its name, and no file
    /// moves from one mount to another.
    fn may_fail(&self, Attempt { operation, path, other }: &Attempt) -> bool {
        matches!(operation, ReadMoved | WriteMoved)
            || (matches!(operation, Link | Rename | Delete)
                && (self.named.contains(path) || other.parent() != path.parent()))
    }

    /// Without namespaces, two things are not the kernel's to refuse. The broker makes every `chmod` itself, and
    /// reading a denied file in a writable grant is a guardrail, which the policy must then list.
    fn needs_the_watch(&self, Attempt { operation, path, .. }: &Attempt) -> bool {
        let is_listed = self.policy.guardrails().iter().any(|rule| rule.starts_with("--deny"));
        let in_writable_grant = path.ancestors().any(|up| self.policy.zone(up) == Zone::Write);
        self.isolation == Isolation::Landlock
            && (*operation == Chmod
                || (*operation == Read && in_writable_grant && is_listed && !self.is_strict))
    }

    /// Counts how often each operation succeeded, and how often it was refused.
    fn run(&self, is_watched: bool, seen: &mut BTreeMap<(bool, Operation, bool), usize>) {
        let Self { w, isolation, flags, .. } = self;
        let mut attempts = attempts(w);
        attempts.retain(|attempt| is_watched || self.allows(attempt) || !self.needs_the_watch(attempt));
        let closed = attempts
            .iter()
            .filter(|attempt| matches!(attempt.operation, Write | Create) && !self.allows(attempt));
        let look =
            || closed.clone().map(|attempt| (&attempt.path, fingerprint(&attempt.path))).collect::<Vec<_>>();
        let before = look();
        let word = |Attempt { operation, path, other }: &Attempt| {
            format!(" {operation:?} {} {}", path.display(), other.display())
        };
        let words: String = attempts.iter().map(word).collect();
        let line = format!("holdpen run --isolation {isolation} --monitor off{flags} -- ./attempts{words}");
        let ran = if is_watched { w.sh(&line) } else { w.unwatched(&line) }.ok();
        assert_eq!(ran.out.len(), attempts.len());
        for (attempt, outcome) in attempts.iter().zip(ran.out.chars()) {
            let (has_succeeded, is_allowed) = (outcome == '1', self.allows(attempt));
            // Under Landlock, the broker does a part of what is allowed.
            let must_succeed =
                is_allowed && !self.may_fail(attempt) && (is_watched || *isolation == Isolation::Namespaces);
            let context = || format!("{attempt:?}, watched: {is_watched}, under{flags}");
            assert!(is_allowed || !has_succeeded, "the wall let through {}", context());
            assert!(has_succeeded || !must_succeed, "the wall refused {}", context());
            *seen.entry((is_watched, attempt.operation, is_allowed)).or_default() +=
                usize::from(has_succeeded == is_allowed);
        }
        assert_eq!(look(), before, "watched: {is_watched}, under{flags}");
    }
}

fn holds(w: &World, isolation: Isolation) {
    w.with_program("attempts", include_str!("support/attempts.c"));
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[w.user as u8; 32]);
    let mut seen = BTreeMap::new();
    for _ in 0..POLICIES {
        lay_out(w);
        let trial = Trial::draw(w, isolation, &mut random);
        trial.run(true, &mut seen);
        lay_out(w);
        trial.run(false, &mut seen);
        w.sh("rm -f taken").ok();
    }
    assert!(seen.len() >= 35 && seen.values().all(|count| *count >= 20), "too few of one kind: {seen:?}");
}

cases! {
    fn namespaces(w) {
        holds(w, Isolation::Namespaces);
    }

    fn landlock(w) {
        holds(w, Isolation::Landlock);
    }
}
