//! `run --fork` and `apply`.

use crate::support::{ISOLATIONS, SECRET, World};

fn fork(w: &World, flags: &str, script: &str) -> String {
    let ran = w.run(&format!("--fork --json {flags}"), script).ok().json();
    assert_eq!(ran["exitCode"], 0, "{ran}");
    ran["sandboxId"].as_str().unwrap()[..8].to_owned()
}

fn look(w: &World) -> String {
    w.sh("find . -printf '%p %M %u %l\\n' -type f -exec cksum {} + | sort").ok().out
}

cases! {
    fn the_project_is_untouched_until_apply_which_brings_files_and_commits(w) {
        w.with_repository();
        for (isolation, word) in ISOLATIONS.into_iter().zip(["two", "three"]) {
            w.sh("mkdir dir && echo dirty >dir/file").ok();
            let before = look(w);
            let script = format!("cat dir/file; echo {word} >src/a; git commit -qam {word}; mv dir moved; ln -s src link; chmod +x moved/file; pwd");
            let ran = w.run(&format!("--fork {isolation}"), &script).ok().says("dirty").says("and made 1 commit");
            assert_eq!(ran.out.contains(w.project_inside()), isolation.ends_with("namespaces"));
            assert_eq!(look(w), before);
            w.sh("holdpen diff last").ok().says(&format!("+{word}")).says("branch main  (1 commit)").lacks(".git/objects");
            w.sh("holdpen undo last").exits(1).says("has not been applied");
            for _ in 0..2 {
                w.sh("holdpen apply last").ok();
                w.sh("git fsck --full --no-dangling && git log -1 --format=%s && git status -s && test -x moved/file").prints(&format!("{word}\n?? link\n?? moved/"));
                w.sh("holdpen diff last && holdpen apply last").prints("The fork has nothing left to apply");
                w.sh("holdpen undo last >/dev/null && git status -s && git log -1 --format=%s").prints("?? dir/\none");
            }
            w.sh("holdpen destroy last && rm -r dir && ls $STATE/forks").ok().says("will be lost");
            w.sh("holdpen apply last; ls $STATE/forks").prints("").says("has been destroyed");
        }
    }

    fn a_fork_offers_again_only_what_was_taken_back(w) {
        w.with_repository();
        fork(w, "", "echo fork >src/a; mkdir dir; echo new >dir/new; echo other >other");
        w.sh("echo user >src/a; holdpen apply last").exits(1).says("conflict in src/a");
        w.sh("holdpen report last").ok().says("dir/new");
        let left = |step: &str| w.sh(&format!("{step} >/dev/null; holdpen diff last --json | grep -oP '\"path\": ?\"\\K[^\"]+' | xargs"));
        left("holdpen undo last dir/new").prints("dir/new");
        left("holdpen undo last").prints("dir dir/new other src/a");
        left("holdpen undo last --redo").prints("dir/new");
        left("holdpen undo last --redo").prints("");
        w.sh("holdpen undo last other >/dev/null; echo settled >src/a; holdpen apply last >/dev/null; cat src/a other").prints("settled\nother");
        w.sh("touch src/a; git add -A; holdpen diff last --to $(holdpen snapshots last | grep -o 'before-apply-[0-9a-f]*')").ok().says("other").lacks("branch main");
    }

    fn three_forks_that_overlap_are_applied_in_turn_and_nothing_is_lost(w) {
        w.with_repository();
        w.sh(r"seq 30 >list; echo old | tee clash >gone; printf '\0old' >image; git add -A; git commit -qm more").ok();
        let scripts = [
            r"sed -i 's/^2$/first/' list; git commit -qam first; echo first >clash; printf '\0first' >image; rm gone; echo first >same; : >a",
            r"sed -i 's/^15$/second/' list; git commit -qam second; echo second >clash; printf '\0second' >image; echo first >same; : >b",
            r"sed -i 's/^29$/third/' list; echo third | tee gone >clash; : >c; git add c; git commit -qm third c",
        ];
        let ids: Vec<String> = std::thread::scope(|scope| {
            let all = scripts.iter().zip(ISOLATIONS.iter().cycle()).map(|(script, flags)| scope.spawn(|| fork(w, flags, script)));
            all.collect::<Vec<_>>().into_iter().map(|one| one.join().unwrap()).collect()
        });
        w.sh("sed -i 's/^8$/user/' list").ok();
        w.sh(&format!("holdpen apply {}", ids[0])).ok().says("1 of them merged");
        w.sh(&format!("holdpen apply {}", ids[1])).exits(1).says("conflict in clash").says("conflict in image");
        w.sh(&format!("holdpen apply {}", ids[2])).exits(1).says("conflict in clash").says("conflict in gone");
        w.sh("grep -v [0-9] list | xargs; grep '^[a-z]' clash | xargs; cat gone same; cat image image.fork-* | tr '\\0' ' '; echo; ls a b c | xargs")
            .prints("first user second third\nfirst second third\nthird\nfirst\n first second\na b c");
        w.sh("git fsck --full --no-dangling && git log --no-merges --format=%s | sort | xargs; git diff --cached --stat").prints("first more one second third");
    }

    fn commits_that_clash_come_on_a_branch_of_their_own(w) {
        w.with_repository();
        let id = fork(w, "", "echo fork >src/a; git commit -qam fork");
        w.sh("echo user >src/a; git commit -qam user").ok();
        w.sh("holdpen apply last").exits(1).says(&format!("holdpen/{id}/main"));
        w.sh(&format!("git fsck --full --no-dangling && git log -1 --format=%s && git log -1 --format=%s holdpen/{id}/main && grep -c ^[fu] src/a")).prints("user\nfork\n2");
    }

    fn files_agree_with_the_commit_that_the_project_ends_at(w) {
        w.with_repository();
        w.sh("seq 20 >list; git add -A; git commit -qm list").ok();
        let (renames, edits) = ("git mv list moved; git commit -qm moved", "sed -i s/^5/edit/ list; git commit -qam edit");
        for scripts in [[renames, edits], [edits, renames]] {
            for id in scripts.map(|script| fork(w, "", script)) {
                w.sh(&format!("holdpen apply {id}")).ok();
            }
            w.sh("git status -s; grep edit moved; holdpen undo last >/dev/null && git status -s && git reset -q --hard HEAD~").prints("edit");
        }
        let [a, b] = ["a", "b"].map(|name| fork(w, "", &format!("git checkout -qb {name}; : >{name}; git add -A; git commit -qm {name}")));
        w.sh(&format!("holdpen apply {a} >/dev/null && holdpen apply {b} >/dev/null && git status -sb")).says("`git merge b`").prints("## a");
    }

    fn what_cannot_come_over_as_it_is_gets_named(w) {
        w.with_repository();
        for (script, meanwhile, words) in [
            ("for n in 1 2; do echo $n >>src/a; git stash -q; done", "true", "stash-1"),
            ("echo fork >>src/a; git commit -qam fork", "sed -i '1i user' src/a; git add src/a", "`git add src/a` again"),
            ("git worktree add -q tree", "true", "left out tree/.git"),
        ] {
            fork(w, "", script);
            w.sh(&format!("{meanwhile}; holdpen apply last")).exits(1).says(words);
        }
        w.sh("git show $(git branch --list '*stash-1'):src/a").prints("one\n1");
        w.sh("holdpen apply last typo || holdpen undo last typo").exits(1).says("there is no typo");
    }

    fn a_build_is_stale_after_apply_and_sources_in_its_folder_are_merged(w) {
        w.with_repository();
        w.sh("mkdir build; seq 9 >build/plan; echo made >.gitignore; printf 'made: build/plan\\n\\tcp $< $@' >Makefile
            git add -A; git commit -qm plan; make; echo old >build/cache").ok();
        fork(w, "", "sed -i s/1/fork/ build/plan; make; echo fork >build/cache");
        w.sh("sed -i s/9/user/ build/plan; echo user >build/cache; holdpen apply last").ok().says("such as build/cache");
        w.sh("make -s && grep -v [0-9] made | xargs; holdpen diff last --names").prints("fork user\nmodified build/cache");
    }

    fn a_protected_file_comes_only_if_it_is_named(w) {
        w.with_repository();
        for isolation in ISOLATIONS {
            w.run(&format!("--fork {isolation}"), "echo x >.envrc || echo x >.git/hooks/pre-commit").fails();
            fork(w, &format!("{isolation} --unprotect .envrc,.git/hooks,.git/config,.vscode"), "echo x | tee .envrc plain >.git/hooks/pre-commit
                git config core.fsmonitor x; mkdir real; : >real/tasks.json; ln -s real .vscode");
            w.sh("holdpen apply last").exits(1).says("left out .envrc").says("left out .git/hooks/pre-commit").says("left out .git/config").says("left out .vscode");
            w.sh("ls -d plain .envrc .vscode .git/hooks/pre-commit 2>/dev/null; ! git config core.fsmonitor").prints("plain");
            w.sh("holdpen apply last .envrc && rm -r .envrc plain real").ok();
        }
        fork(w, "--unprotect .envrc", "echo x >.envrc; git add -A; git commit -qm planted");
        w.sh("holdpen apply last >/dev/null; git log -1 --format=%s; ls -A").says("protected file .envrc").prints("one\n.git\nsrc");
    }

    fn the_rules_hold_in_the_copy_and_the_project_is_out_of_reach(w) {
        w.sh(&format!("echo {SECRET} >.env; echo open >open; mkdir bin; echo 'pwd >made' >bin/tool; chmod +x bin/tool")).ok();
        for isolation in ISOLATIONS {
            let flags = format!("--fork {isolation} --deny .env --allow-read ~");
            w.run(&flags, "cat open .env").fails().says("open").says("Permission denied").lacks(SECRET);
            // Without mounts the copy has a path of its own, and only the way to that shows.
            let own = if isolation.ends_with("landlock") { "files" } else { "" };
            w.run(&flags, "ls -A $STATE/forks/* 2>/dev/null; true").prints(own);
            w.sh(&format!("echo $PWD >where; PATH=$PWD/bin:$PATH {}", w.run_line(&flags, "tool; cat $(cat where)/.env; : >$(cat where)/leak; test -e made"))).lacks(SECRET);
            assert!(!w.has("leak") && !w.has("made"));
            w.run(&format!("--fork {isolation} --allow-write ~"), "true").exits(125).says("holds the project");
        }
    }

    fn a_subfolder_a_worktree_and_a_python_environment_work_in_a_fork(w) {
        w.with_repository();
        w.sh("git worktree add -q ../tree && python3 -m venv --without-pip .venv && echo .venv >.git/info/exclude
            printf '#!%s/.venv/bin/python\\nimport sys; open(sys.prefix + \"/mark\", \"w\")' $PWD >.venv/bin/tool && chmod +x .venv/bin/tool").ok();
        for (isolation, word) in ISOLATIONS.into_iter().zip(["two", "three"]) {
            for folder in ["src", "../tree"] {
                let line = w.run_line(&format!("--fork {isolation}"), &format!("echo {word} >new; git add new; git commit -qm {word}"));
                w.sh(&format!("cd {folder} && {line} && ! grep -s {word} new && ! git log | grep {word} && holdpen apply last >/dev/null && git status -s && git log -1 --format=%s")).prints(word);
            }
            fork(w, isolation, ".venv/bin/tool && test -e .venv/mark");
            w.sh("! test -e .venv/mark && holdpen diff last --names").prints("added    .venv/mark");
        }
    }

    fn links_lead_apply_nowhere_outside(w) {
        w.sh("mkdir src dir; echo mine | tee src/secret >dir/secret").ok();
        fork(w, "", "rm -r src; ln -s $OUT src; echo changed >dir/secret; mkfifo pipe");
        w.sh("rm -r dir; ln -s $OUT dir; holdpen apply last").exits(1).says("dir is no folder");
        w.sh("ls $OUT; cat $OUT/secret").prints(&format!("secret\n{SECRET}"));
    }

    fn an_apply_that_is_killed_at_any_step_can_be_run_again(w) {
        w.with_repository();
        w.sh("seq 9 >list; : >gone; git add -A; git commit -qm list; cp -a . $OUT/first").ok();
        for nth in 1.. {
            fork(w, "", "sed -i s/1/fork/ list; echo fork >src/a; rm gone; mkdir new; : >new/file; git add new; git commit -qm fork new");
            w.sh("sed -i s/9/user/ list; echo user >src/a").ok();
            let killed = w.sh(&format!("strace -qq -o /dev/null -e trace=/^rename -e inject=/^rename:signal=KILL:when={nth} holdpen apply last"));
            w.sh("holdpen apply last").exits(1).says("conflict in src/a");
            w.sh("git fsck --full --no-dangling; git log -1 --format=%s; git status -s | xargs; grep -v [0-9] list | xargs; wc -l <src/a")
                .prints("fork\nD gone M list M src/a\nfork user\n5");
            w.sh("holdpen undo last >/dev/null && git log -1 --format=%s && git status -s | xargs && cat src/a && git checkout -q .").prints("list\nM list M src/a\nuser");
            if killed.status == 1 {
                assert!(nth > 4);
                break;
            }
        }
    }

    fn a_fork_that_is_killed_or_does_not_fit_leaves_nothing(w) {
        w.sh("for n in $(seq 40); do head -c 300K /dev/urandom >$n; done").ok();
        let script = "export HOLDPEN_HOME=$OUT/state; holdpen run --fork -- echo started; echo status $? $(ls $OUT/state/forks); holdpen run -- echo room";
        w.with_mounts("mount -t tmpfs -o size=8m,mode=777 none $OUT", script).says("does not fit").prints("status 125\nroom");
        w.sh("strace -fqq -o /dev/null -e trace=fchmod -e inject=fchmod:signal=KILL:when=9 holdpen run --fork -- true; ls $STATE/forks | wc -l").prints("1");
        w.sh("holdpen run --fork -- ls | wc -l; ls $STATE/forks | wc -l").prints("40\n1");
    }

    fn cleanup_keeps_a_fork_until_it_is_applied(w) {
        let id = fork(w, "", ": >new");
        w.sh("holdpen cleanup --older-than 1").ok().says(&format!("the fork {id} stays"));
        w.sh("holdpen apply last >/dev/null && holdpen cleanup --older-than 1 >/dev/null && ls $STATE/forks && ls").prints("new");
    }

    fn a_fork_is_not_applied_while_its_command_runs(w) {
        let run = w.start(&w.run_line("--fork --allow-write $OUT", ": >new; : >$OUT/ready; until [ -e $OUT/go ]; do sleep 0.02; done"));
        w.wait_for("../../outside/ready");
        w.sh("holdpen diff last --names; holdpen apply last").exits(1).says("still runs").says("added    new");
        w.sh(": >$OUT/go").ok();
        run.finish().ok();
        w.sh("holdpen apply last && test -e new").ok();
    }
}

#[test]
fn what_root_applies_to_another_users_project_is_that_users() {
    let w = World::of_root();
    w.with_repository();
    w.sh("chown -hR 4242:4242 . && git config --global safe.directory '*'").ok();
    for (isolation, name) in ISOLATIONS.into_iter().zip(["a", "b"]) {
        fork(&w, isolation, &format!("mkdir {name}; : >{name}/file; git add -A; git commit -qm {name}"));
        w.sh("holdpen apply last >/dev/null && find . ! -user 4242 && git log -1 --format=%s").prints(name);
    }
}
