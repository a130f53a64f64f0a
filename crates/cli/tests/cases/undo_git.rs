//! `undo` in a git repository.

use crate::support::{ISOLATIONS, World};

/// All that git shows of the repository and its worktree.
fn state(w: &World) -> String {
    w.sh("git fsck --full --no-dangling 2>&1 && git status -sb && git show-ref && git stash list && git diff HEAD && git worktree list").ok().out
}

cases! {
    fn whatever_git_did_is_undone_and_redone_and_no_object_goes(w) {
        w.with_repository();
        w.sh("git branch old && git tag v1 && echo two >src/b && git add -A && git commit -qm two && echo stashed >src/b && git stash -q
            echo dirty >>src/a && echo staged >new && git add new").ok();
        let before = state(w);
        let scripts = [
            "echo agent >src/c && git add -A && git commit -qm agent && git commit -q --amend -m again",
            "git checkout -qb topic && git commit -qam topic && git tag v2",
            "git reset -q --hard HEAD~1 && git branch -qD old && git tag -d v1 && git stash drop -q",
            "git stash -qu && git checkout -q old",
            "git commit -qam packed && git gc -q",
            "git reset -q --hard HEAD~1 && git stash clear && git reflog expire --expire=now --all && git gc -q --prune=now",
            "git worktree add -q tree && cd tree && git commit -q --allow-empty -m there",
            "git commit -qam mine && git checkout -q old && echo clash >src/a && git commit -qam clash && ! git merge -q main",
            "rm -rf .git/objects/* .git/refs/* .git/index .git/HEAD src",
        ];
        for (script, isolation) in scripts.into_iter().zip(ISOLATIONS.into_iter().cycle()) {
            w.run(&format!("--snapshot --monitor off {isolation}"), script).ok();
            let after = w.has(".git/HEAD").then(|| state(w));
            w.sh("find .git/objects -type f >$OUT/objects; holdpen undo last && xargs -r ls <$OUT/objects >/dev/null").ok();
            assert_eq!(state(w), before, "{script}");
            w.sh("holdpen undo last --redo && git fsck --full").ok();
            assert!(after.as_ref().is_none_or(|after| *after == state(w)), "{script}: {after:?}\n{}", state(w));
            w.sh("holdpen undo last").ok();
            assert_eq!(state(w), before, "{script}");
        }
    }

    fn commits_that_others_built_on_stay_and_the_message_reverts_them(w) {
        w.with_repository();
        w.run("--snapshot", "echo agent >src/a && git commit -qam agent && echo more >more && git add more && git commit -qm more && : >scratch").ok();
        w.sh("echo mine >mine && git add mine && git commit -qm mine").ok();
        let said = w.sh("holdpen undo last").exits(1).err;
        w.sh("git fsck --full && git status -s && git log --format=%s | xargs").prints("mine more agent one");
        let revert = said.split('`').find(|piece| piece.starts_with("git revert")).unwrap_or_else(|| panic!("{said}"));
        w.sh(&format!("GIT_EDITOR=true {revert} >/dev/null && cat src/a && ls")).prints("one\nmine\nsrc");
    }

    fn files_stay_with_commits_that_are_checked_out_and_a_dropped_stash_shows(w) {
        w.with_repository();
        w.run("--snapshot", "echo agent >src/a && git commit -qam agent").ok();
        w.sh("git checkout -qb mine; holdpen undo last 2>/dev/null >&2; git status -s; cat src/a").prints("agent");
        w.sh("for n in 1 2; do echo $n >src/a; git stash -qm kept$n; done").ok();
        w.run("--snapshot", "git stash drop -q 1").ok();
        w.sh("holdpen diff last").ok().says("logs/refs/stash").says("kept1");
    }

    fn undoing_one_worktrees_agent_leaves_the_others_commits(w) {
        w.with_repository();
        w.sh("git worktree add -q ../a && git worktree add -q ../b").ok();
        let line = |name| format!("env -C ../{name} {}", w.run_line("--snapshot --allow-write $OUT", &format!(
            ": >$OUT/{name}; until [ -e $OUT/a -a -e $OUT/b ]; do sleep 0.02; done; echo {name} >src/a; git commit -qam {name}")));
        for run in [w.start(&line("a")), w.start(&line("b"))] {
            run.finish().ok();
        }
        w.sh("cd ../a && holdpen undo last >/dev/null && git fsck --full --no-dangling && git status -s && git log --all --format=%s | sort | xargs").prints("b one");
        w.sh("git -C ../b status -s && cat ../a/src/a ../b/src/a").prints("one\nb");
    }

    fn a_repository_that_the_sandbox_made_goes_unless_someone_has_committed_there(w) {
        w.with_repository();
        let script = "git init -q inner && cd inner && : >file && git add -A && git commit -qm inner";
        w.run("--snapshot", script).ok();
        w.sh("holdpen undo last && ! test -e inner").ok();
        w.run("--snapshot", script).ok();
        w.sh("git -C inner commit -q --allow-empty -m mine; holdpen undo last").exits(1).says("someone else has worked in it");
        w.sh("cd inner && git fsck --full && git status -s && git log --format=%s").prints("mine\ninner");
    }

    fn gits_folder_leads_undo_nowhere_outside(w) {
        w.with_repository();
        let before = state(w);
        w.run("--snapshot", "git commit -q --allow-empty -m agent && rm -r .git/refs/heads .git/logs && ln -s $OUT .git/refs/heads && ln -s $OUT .git/logs").ok();
        w.sh("holdpen undo last >/dev/null && ls $OUT").prints("secret");
        assert_eq!(state(w), before);
    }
}
