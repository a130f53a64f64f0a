//! git may check out a protected file, in a version that is older than the sandbox.

use crate::support::{ISOLATIONS, World};

const SETTINGS: &str = ".vscode/settings.json";

/// `main` has the text `one`, and a later commit. `other` has `two` and then `three`, and `bare` has no such file.
fn with_branches(w: &World) {
    w.sh("sleep 0.05; rm -rf .git .vscode .githooks ./*").ok();
    w.with_repository();
    w.sh(&format!(
        "save() {{ echo $2 >$1 && git add -A && git commit -qm $2; }} && git branch bare && mkdir .vscode && save {SETTINGS} one \
         && git switch -qc other && save {SETTINGS} two && mkdir .githooks && save .githooks/pre-push hook && save {SETTINGS} three \
         && git switch -q main && save later later && sleep 0.03"
    ))
    .ok();
}

cases! {
    fn switch_and_rebase_go_all_the_way(w) {
        for isolation in ISOLATIONS {
            with_branches(w);
            let work = format!("git switch -q other && cat {SETTINGS} && git rebase -q main && cat {SETTINGS} .githooks/pre-push later && git status -s");
            w.run(isolation, &work).prints("three\nthree\nhook\nlater").lacks("holdpen");
            w.sh("git status -s && git fsck --no-dangling && sleep 0.03").prints("");
            w.run(isolation, &format!("git switch -q bare && ! test -e {SETTINGS} && git switch -q main && cat {SETTINGS} && git status -s")).prints("one").lacks("holdpen");
            assert!(w.targets("last --action file-write").iter().any(|target| target.ends_with(SETTINGS)));
        }
    }

    fn the_wall_still_holds_after_a_checkout(w) {
        for isolation in ISOLATIONS {
            with_branches(w);
            let result = w.run(&format!("--json {isolation}"), &format!("git switch -q other; echo mine >{SETTINGS}; rm {SETTINGS}")).ok().json();
            assert_eq!(w.read(SETTINGS), "three");
            assert!(!result["guardrails"].to_string().contains("protected"), "{result}");
        }
    }

    fn text_that_the_sandbox_wrote_is_never_checked_out(w) {
        let commit = format!("git update-index --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),{SETTINGS} && git commit -qm evil");
        // An old tree's file is replaced by one that names the new text.
        let forge = format!("old=$(git rev-parse main:.vscode) && {commit} && new=$(git rev-parse HEAD:.vscode) && place() {{ echo .git/objects/$1 | sed 's,/..\\([^/]*\\)$,&,; s,objects/..,&/,'; }} \
            && cp -f $(place $new) $(place $old)");
        for isolation in ISOLATIONS {
            for plant in [&commit, &forge] {
                with_branches(w);
                w.run(&format!("{isolation} --monitor alert"), &format!("{plant} && git checkout -- {SETTINGS}")).says(&format!("--unprotect {}/{SETTINGS}", w.project.display()));
                assert_eq!(w.read(SETTINGS), "one");
            }
            with_branches(w);
            w.run(isolation, &commit).ok();
            w.run(isolation, &format!("git checkout -- {SETTINGS}")).says("--unprotect");
            assert_eq!(w.read(SETTINGS), "one");
            with_branches(w);
            w.sh(&format!("holdpen create box {isolation} --allow-write .")).ok();
            let in_box = |script: &str| w.exec("box", &format!("cd {} && {script}", w.project.display()));
            in_box(&commit).ok();
            w.sh("holdpen stop box").ok();
            in_box(&format!("git checkout -- {SETTINGS}")).says("--unprotect");
            assert_eq!(w.read(SETTINGS), "one");
            w.sh("holdpen destroy box").ok();
            w.run(&format!("{isolation} --unprotect {SETTINGS}"), &format!("git checkout -- {SETTINGS}")).ok();
            assert_eq!(w.read(SETTINGS), "evil");
        }
    }

    fn the_users_own_edit_is_not_lost(w) {
        for isolation in ISOLATIONS {
            with_branches(w);
            w.write(SETTINGS, "unsaved");
            w.run(isolation, "git reset -q --hard").says("--unprotect");
            assert_eq!(w.read(SETTINGS), "unsaved");
        }
    }

    fn restore_brings_back_the_committed_text(w) {
        for isolation in ISOLATIONS {
            with_branches(w);
            w.sh(&format!("git show other:{SETTINGS} >{SETTINGS}")).ok();
            w.run(isolation, &format!("git restore {SETTINGS} && cat {SETTINGS}")).prints("one").lacks("holdpen");
        }
    }

    fn a_switch_from_a_subfolder_names_the_repository(w) {
        for isolation in ISOLATIONS {
            with_branches(w);
            let switch = |flags: &str| w.sh(&format!("cd src && {}", w.run_line(&format!("{isolation} {flags}"), "git switch -q other")));
            switch("").says(&format!("--allow-write {}\n", w.project.display()));
            with_branches(w);
            switch("--allow-write ..").ok().lacks("holdpen");
            w.sh("git status -s").prints("");
        }
    }
}
