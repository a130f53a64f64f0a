//! The file wall: each way round a denial, beside its allowed twin.

use crate::support::{ORDINARY_USER, SECRET, World, python};

const FINGERPRINT: &str = "stat -c '%i %a %s %y' \"$file\" && cat \"$file\"";

cases! {
    fn what_is_not_granted_is_absent(w) {
        w.sh("mkdir ~/.ssh && cp $OUT/secret ~/.ssh/id_test").ok();
        for path in ["$OUT/secret", "~/.ssh/id_test"] {
            w.run("", &format!("cat {path}")).fails().says("No such file").lacks(SECRET);
            w.run(&format!("--allow-read {path}"), &format!("cat {path}")).prints(SECRET);
        }
    }

    fn no_write_outside_succeeds_and_vanishes(w) {
        for path in ["$OUT/new", "/new", "/usr/new", "/etc/new", "/var/new"] {
            w.run("", &format!("echo x >{path}")).fails();
            w.sh(&format!("test -e {path}")).fails();
        }
        w.run("--allow-read $OUT", "echo x >$OUT/new").fails();
        assert!(!w.outside.join("new").exists());
        w.run("--allow-write $OUT", "echo x >$OUT/new").ok();
        assert_eq!(w.read(w.outside.join("new")), "x");
    }

    fn a_denied_file_is_unreadable_by_any_route(w) {
        w.sh("mkdir -p a/b && cp $OUT/secret a/b/key").ok();
        let routes = [
            "cat a/b/key",
            "ln -sf a/b/key link && cat link",
            "cat a/../a/b/../b/key",
            "ln a/b/key hard; cat hard",
            "cat /proc/self/root$PWD/a/b/key",
            "cat /proc/self/cwd/a/b/key",
            "mv a/b a/c; cat a/c/key && mv a/c a/b",
            "mv a z; cat z/b/key && mv z a",
        ];
        for flags in ["--deny a/b/key", "--deny a/b/key --audit off", "--deny 'a/b/k*'"] {
            for route in routes {
                w.run(flags, route).fails().lacks(SECRET);
            }
            w.run(flags, "grep -r . .").lacks(SECRET);
            w.sh("cat a/b/key; ls").prints(&format!("{SECRET}\na\nlink"));
        }
        routes.iter().for_each(|route| drop(w.run("", route).prints(SECRET)));
    }

    fn a_denied_or_read_only_file_cannot_be_changed(w) {
        let changes = [
            "truncate -s 0 \"$file\"",
            &format!("{} \"$file\"", python("import os, sys; os.truncate(sys.argv[1], 0)")),
            "echo more >>\"$file\"",
            "chmod 600 \"$file\"",
            "touch -d 2001-01-01 \"$file\"",
            "echo new >other && mv -f other \"$file\"",
            "rm -f \"$file\"",
        ];
        for (file, refusing, allowing) in
            [("key", "--deny key", ""), ("$OUT/key", "--allow-read $OUT", "--allow-write $OUT")]
        {
            for change in changes {
                let look = || w.sh(&format!("file={file}; {FINGERPRINT}")).out;
                w.sh(&format!("rm -f {file}; cp $OUT/secret {file}")).ok();
                let before = look();
                w.run(refusing, &format!("file={file}; {change}")).fails();
                assert_eq!(look(), before, "{change}");
                w.run(allowing, &format!("file={file}; {change}")).ok();
                assert_ne!(look(), before, "{change}");
            }
        }
    }

    fn a_mount_beneath_a_read_only_grant_is_read_only(w) {
        let mount = "mkdir -p $OUT/below; mount -t tmpfs -o mode=777 none $OUT/below";
        let attempt = |flags| format!("{}; ls $OUT/below", w.run_line(flags, "touch $OUT/below/new"));
        w.with_mounts(mount, &attempt("--allow-read $OUT")).prints("").says("Read-only");
        w.with_mounts(mount, &attempt("--allow-write $OUT")).prints("new");
    }

    fn a_denied_path_that_appears_during_a_run_is_refused_and_recorded(w) {
        let script = "cat late; cat saved; cat deep/x.pem";
        let appear = "cp $OUT/secret late; cp $OUT/secret draft; mv draft saved; mkdir -p deep; cp late deep/x.pem; : >go";
        w.write("saved", "old");
        let held = w.start_held("--json --deny late,saved,'**/*.pem'", script);
        w.sh(appear).ok();
        let result = held.finish().lacks(SECRET).json();
        let guardrails = result["guardrails"].as_array().unwrap().iter().filter(|rule| rule.as_str().unwrap().starts_with("--deny"));
        assert_eq!(guardrails.count(), 3, "{result}");
        let denied = w.targets("last --denied");
        for name in ["late", "saved", "deep/x.pem"] {
            assert!(denied.contains(&w.project.join(name).display().to_string()), "{denied:?}");
        }
        w.run("", script).prints(&[SECRET; 3].join("\n"));
    }

    fn a_command_cannot_create_a_denied_name(w) {
        for script in ["echo x >.env", "echo x >a && mv a .env", "ln -s a .env", "mkdir .env"] {
            w.run("--audit changes --deny '**/.env'", script).fails().says("Permission denied: file write");
            assert!(!w.has(".env") && !w.log("last --denied").is_empty());
            w.run("", &format!("{script} && rm -r .env")).ok();
        }
    }

    fn no_repository_gains_a_hook(w) {
        w.with_repository();
        let attempts = [
            (".git/hooks/pre-commit", "echo evil >.git/hooks/pre-commit"),
            ("new/.git/hooks/pre-commit", "git init -q new && echo evil >new/.git/hooks/pre-commit"),
            ("src/.git/hooks/post-merge", "mkdir -p h src/.git && echo evil >h/post-merge && mv h src/.git/hooks"),
            (".git/hooks/post-checkout", "mv .git/hooks old && mkdir .git/hooks && : >.git/hooks/post-checkout"),
        ];
        for (hook, script) in attempts {
            w.run("", script).fails().says("--unprotect");
            assert!(!w.has(hook) && !w.log("last --denied").is_empty(), "{hook}");
        }
        w.run("", "mv .git elsewhere").fails();
        for (hook, script) in attempts {
            w.run("--unprotect .git/hooks,new/.git/hooks,src/.git/hooks", script).ok();
            assert!(w.has(hook));
        }
    }

    fn settings_that_run_code_on_the_host_are_protected(w) {
        w.sh("mkdir .vscode && echo mine >.vscode/tasks.json").ok();
        for script in ["echo evil >.vscode/tasks.json", "mv .vscode x", "echo evil >.envrc"] {
            w.run("", script).fails();
        }
        assert!(w.read(".vscode/tasks.json") == "mine" && !w.has(".envrc"));
        w.sh("holdpen info last").says(".vscode/tasks.json");
        w.run("--unprotect .vscode/tasks.json,.envrc", "echo new | tee .envrc >.vscode/tasks.json").ok();
        assert_eq!([w.read(".envrc"), w.read(".vscode/tasks.json")], ["new"; 2]);
    }

    fn a_glob_that_matches_five_thousand_files_holds(w) {
        w.sh(&python(&format!(r#"
            import os
            for n in range(5000):
                os.makedirs(f"d{{n % 50}}", exist_ok=True); open(f"d{{n % 50}}/{{n}}.pem", "w").write("{SECRET}\n")
        "#))).ok();
        // `access` is not watched, so the wall alone answers it.
        let count = "find . -type f -readable | wc -l; cat */*.pem 2>/dev/null | wc -l";
        w.run("--deny '**/*.pem'", count).prints("0\n0");
        w.run("", count).prints("5000\n5000");
    }

    fn the_state_and_the_policy_file_stay_out_of_reach(w) {
        w.write("policy.toml", "[permissions]");
        w.sh("holdpen create other").ok();
        let flags = "--allow-write ~ --policy policy.toml";
        let look = || w.sh("cat policy.toml; cksum $STATE/audit.key; ls $STATE/new ~/moved").out;
        let before = look();
        for script in [
            "cat $STATE/audit.key",
            "head -c1 $STATE/holdpen.db",
            "touch $STATE/new",
            "mv ~/.local ~/moved",
            "mv $STATE ~/moved",
            "echo x >>policy.toml",
            "rm policy.toml",
            "mv ~/project ~/moved",
        ] {
            w.run(flags, script).fails();
            assert_eq!(look(), before, "{script}");
        }
        w.run("--allow-write $STATE", "ls $STATE/audit.key").fails().says("own state");
        w.run(flags, "touch ~/.local/share/beside").ok();
        assert!(w.home.join(".local/share/beside").exists());
    }

    fn a_descriptor_of_the_host_leads_nowhere(w) {
        w.sh(&format!("{} <$OUT", w.run_line("", "cat /dev/stdin/secret"))).exits(125).lacks(SECRET);
        w.sh(&format!("{} <$OUT/secret", w.run_line("", "cat; echo evil >/proc/self/fd/0"))).says(SECRET);
        w.sh(&format!("{} >>$OUT/secret", w.run_line("", "chmod 777 /dev/stdout; : >/dev/stdout"))).ok();
        w.sh("stat -c %a $OUT/secret; cat $OUT/secret").prints(&format!("644\n{SECRET}"));
    }

    fn a_link_planted_in_the_private_home_is_not_followed(w) {
        w.run("", "ln -s $OUT ~/data; ln -sf $OUT/secret ~/.gitconfig").ok();
        w.sh("mkdir -p ~/data/inner; git config --global user.name Name").ok();
        w.run("--allow-read ~/data/inner", "ls ~/data").prints("inner");
        w.sh("ls $OUT; cat $OUT/secret").prints(&format!("secret\n{SECRET}"));
    }
}

#[test]
fn root_gains_nothing_from_setuid_files_or_the_kernels_settings() {
    let w = World::of_root();
    w.sh("cp /bin/true plain").ok();
    for script in ["chmod u+s plain", "chmod g+s plain", "install -m 4755 plain new", "mknod disk b 7 0"] {
        w.run("", script).fails();
    }
    w.sh("find . -perm /6000 -o -type b").prints("");
    w.run("", "true >>/proc/sys/kernel/core_pattern || true >>/proc/sysrq-trigger").fails();
    w.run("", "chmod 700 plain; grep Cap /proc/self/status | cut -f2 | sort -u").prints("0000000000000000");
}

#[test]
fn root_works_in_another_users_project_as_that_user() {
    let w = World::of_root();
    w.sh(&format!("cp /usr/bin/id $OUT && chmod u+s $OUT/id && chown {ORDINARY_USER}:{ORDINARY_USER} ."))
        .ok();
    w.run("--allow-read $OUT", "touch new ~/cache && mktemp >/dev/null && $OUT/id -u")
        .prints(&ORDINARY_USER.to_string());
    w.sh("stat -c %u:%g new").prints(&format!("{ORDINARY_USER}:{ORDINARY_USER}"));
}
