//! Two sandboxes and a user take random turns at editing and at git, and then one sandbox is undone.

use std::collections::BTreeSet;

use crate::support::{ISOLATIONS, World};

const TURNS: usize = 36;
/// The first is the one that is undone.
const ACTORS: [&str; 3] = ["undone", "other", "user"];

/// xorshift
struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 8) as usize % end
    }
}

/// Each line, commit and ref that it makes is named `mark`, which starts with its author's name.
fn step(random: &mut Random, mark: &str, has_worktrees: bool) -> String {
    let shared = format!("src/{}", random.below(4));
    match random.below(16) {
        0..3 => format!("mkdir -p new/{0} && echo {mark} >new/{0}/{mark}", random.below(2)),
        3..5 => format!("echo {mark} >>{shared}"),
        5 => format!("sed -i '$a{mark}' {shared}"),
        6 => format!("rm {shared}"),
        7..9 => format!("git add -A && git commit -qm {mark}"),
        9..11 => format!("echo {mark} >{mark} && git add {mark} && git commit -qm {mark} {mark}"),
        11 => format!("git branch {mark}"),
        12 => format!("git tag {mark}"),
        13 if has_worktrees => format!(
            "git merge -q -m {mark} {} || git merge --abort",
            ["undone", "other", "main"][random.below(3)]
        ),
        13 => format!("git checkout -qb {mark}"),
        14 => "git add -u && git status -s".into(),
        _ => "git gc -q".into(),
    }
}

/// Each line of each file with its path, each commit that a ref leads to, and each ref.
fn work(w: &World) -> BTreeSet<String> {
    let script = "git fsck --full --no-dangling >&2 && git log --all --format='commit %H %s' && git for-each-ref --format='ref %(objectname) %(refname:short)'
        cd .. && grep -r --exclude-dir=.git --exclude=.git . project $(ls -d undone other 2>/dev/null) | tr : ' '";
    w.sh(&format!("set -e; {script}")).ok().lacks("error").out.lines().map(str::to_owned).collect()
}

fn play(w: &World, seed: u64) {
    let (mut random, has_worktrees) =
        (Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)), seed.is_multiple_of(2));
    w.with_repository();
    w.sh("for n in 0 1 2 3; do echo base >src/$n; done; git add -A; git commit -qm base").ok();
    let folder =
        |actor: &str| if has_worktrees && actor != "user" { w.home.join(actor) } else { w.project.clone() };
    for actor in &ACTORS[..2] {
        has_worktrees.then(|| w.sh(&format!("git worktree add -q ../{actor}")).ok());
        let (grants, isolation) =
            (format!("{},$PWD/.git", folder(actor).display()), ISOLATIONS[random.below(2)]);
        w.sh(&format!("holdpen create {actor} --snapshot {isolation} --allow-write {grants}")).ok();
        // Mostly it runs all the while, so the times of its commands tell nothing.
        (random.below(4) > 0).then(|| w.sh(&format!("holdpen exec {actor} --detach 'sleep 300'")).ok());
    }
    let mut story = String::new();
    for turn in 0..TURNS {
        let actor = ACTORS[random.below(3)];
        let script = step(&mut random, &format!("{actor}-{turn}"), has_worktrees);
        story += &format!("{actor}: {script}\n");
        let script = format!("cd {} && {{ {script}; }}", folder(actor).display());
        // Some steps do not apply, and fail.
        if actor == "user" { w.sh(&script) } else { w.exec(actor, &script) }.lacks("Permission denied");
    }
    let before = work(w);
    let undone = w.sh("holdpen undo undone");
    let (after, story) = (work(w), format!("seed {seed}\n{story}{}{}", undone.out, undone.err));
    // What a merge has brought into the sandbox's own worktree is a copy.
    let is_of_others = |line: &&String| {
        let is_own_ref = line.starts_with("ref ") && line.ends_with(" other");
        is_own_ref
            || ([" other-", " user-"].iter().any(|mark| line.contains(mark)) && !line.starts_with("undone/"))
    };
    // The sandbox may have committed on another's branch, which then moves back.
    let is_moved = |line: &String| {
        !has_worktrees
            && line.starts_with("ref ")
            && after.iter().any(|own| own.starts_with("ref ") && own.get(44..) == line.get(44..))
    };
    let lost: Vec<&String> =
        before.difference(&after).filter(is_of_others).filter(|line| !is_moved(line)).collect();
    assert!(lost.is_empty(), "{lost:?} is lost; {story}");
    let folder = folder("undone");
    let left = w.sh(&format!("cd {} && git ls-files --others | grep undone-", folder.display())).out;
    assert!(left.is_empty() && undone.status <= 1, "{left} is left; {story}");
    if before != after {
        w.sh("holdpen undo undone --redo").ok();
        assert_eq!(work(w), before, "{story}");
    }
}

/// `HOLDPEN_TEST_SEEDS=100` plays more.
fn play_all(world: fn() -> World, first: u64) {
    let count = std::env::var("HOLDPEN_TEST_SEEDS").map_or(4, |count| count.parse().unwrap());
    (first..first + count).for_each(|seed| play(&world(), seed));
}

#[test]
fn the_work_of_others_survives_as_root() {
    play_all(World::of_root, 1);
}

#[test]
fn the_work_of_others_survives_as_user() {
    play_all(World::of_user, 1001);
}
