//! What the log holds.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{SECRET, World, eventually, python, quoted};

/// The opens and the program starts in the files that `strace -ff -y -xx` wrote.
fn traced(w: &World) -> BTreeSet<(bool, PathBuf)> {
    let text = |hex: &str| {
        let bytes = hex.split("\\x").skip(1).map(|digits| u8::from_str_radix(digits, 16).unwrap());
        String::from_utf8(bytes.collect()).unwrap()
    };
    let between = |line: &str, start, end| Some(text(line.split_once(start)?.1.split_once(end)?.0));
    let lines = w.sh("cat /dev/null ~/trace/*").out;
    let calls = lines.lines().filter(|line| line.starts_with("open") || line.starts_with("execve"));
    let call = |line: &str| {
        let folder = between(line.split('"').next()?, '<', '>').map_or(w.project.clone(), PathBuf::from);
        Some((line.starts_with("execve"), tidy(&folder.join(between(line, '"', '"')?))))
    };
    calls.map(|line| call(line).unwrap()).collect()
}

fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::ParentDir => _ = tidy.pop(),
            _ => tidy.push(part),
        }
        tidy
    })
}

/// strace runs inside, so both see the very same job, with the same temporary names.
fn agrees_with_strace(w: &World, job: &str, at_least: usize) {
    let strace =
        "strace -ff -qq -y -xx -s 4096 -e trace=open,openat,openat2,creat,execve,execveat -o ~/trace/of";
    w.sh(&format!(
        "mkdir ~/trace && holdpen run --allow-syscall ptrace --allow-write ~/trace -- {strace} {job}"
    ))
    .ok();
    let log = w.log("last");
    let calls = log
        .iter()
        .filter(|entry| ["open", "list", "exec"].iter().any(|name| entry["details"]["operation"] == *name));
    // All that strace itself does, apart from starting the job, is in no trace.
    let of_the_job = calls.filter(|entry| match entry["details"]["program"].as_str().unwrap() {
        "/usr/bin/strace" => entry["action"] == "spawn" && entry["target"] != "/usr/bin/strace",
        _ => true,
    });
    let logged: BTreeSet<(bool, PathBuf)> = of_the_job
        .map(|entry| {
            (entry["details"]["operation"] == "exec", tidy(entry["target"].as_str().unwrap().as_ref()))
        })
        .collect();
    let traced = traced(w);
    // A file's one entry is that of its first reader, which may be strace.
    let is_first_read = |(is_start, path): &&(bool, PathBuf)| {
        let is_own = |entry: &&Value| entry["details"]["program"] == "/usr/bin/strace";
        let mut own = log.iter().filter(is_own).filter(|entry| entry["action"] == "file-read");
        !is_start && own.any(|entry| tidy(entry["target"].as_str().unwrap().as_ref()) == *path)
    };
    let (unlogged, untraced): (Vec<_>, Vec<_>) = (
        traced.difference(&logged).filter(|call| !is_first_read(call)).collect(),
        logged.difference(&traced).collect(),
    );
    assert!(unlogged.is_empty() && untraced.is_empty(), "not logged: {unlogged:?}\nnot traced: {untraced:?}");
    assert!(logged.len() >= at_least, "{logged:?}");
}

cases! {
    fn npm_install_is_logged_as_strace_sees_it(w) {
        w.with_npm_project();
        agrees_with_strace(w, "npm install --no-audit ./greet-1.0.0.tgz", 300);
    }

    fn git_commit_is_logged_as_strace_sees_it(w) {
        w.with_repository();
        w.write("src/a", "two");
        agrees_with_strace(w, "git commit -qam two", 30);
    }

    fn make_is_logged_as_strace_sees_it(w) {
        w.with_makefile();
        agrees_with_strace(w, "make", 60);
    }

    fn each_change_is_logged_with_its_process_and_an_absolute_path(w) {
        w.run("--audit changes", "mkdir d; cd d; echo >a; mv a b; ln b c; ln -s b s; chmod 600 b; rm c").ok();
        let changes = w.log("last --action file-write,file-rename,file-delete");
        let seen: Vec<String> = changes.iter().map(|entry| {
            let (target, details) = (Path::new(entry["target"].as_str().unwrap()), &entry["details"]);
            assert!(details["pid"].as_u64().unwrap() > 1);
            let program = details["program"].as_str().unwrap().rsplit('/').next().unwrap();
            format!("{program} {} {}", details["operation"].as_str().unwrap(), target.strip_prefix(&w.project).unwrap().display())
        }).collect();
        assert_eq!(seen, ["mkdir mkdir d", "dash open d/a", "mv rename d/a", "ln link d/c", "ln symlink d/s", "chmod chmod d/b", "rm delete d/c"]);
        assert!(w.log("last --action spawn").iter().any(|entry| entry["details"]["argv"] == json!(["mv", "a", "b"])));
    }

    fn a_lower_level_logs_less_and_weakens_no_rule(w) {
        for (level, expected) in [
            ("full", "create destroy execute file-read file-write permission-denied spawn"),
            ("changes", "create destroy execute file-write permission-denied spawn"),
            ("off", "create destroy execute"),
        ] {
            w.run(&format!("--audit {level} --deny '**/*.key'"), "touch a b.key").fails().says("--deny");
            assert!(!w.has("b.key"));
            let log = w.log("last");
            let actions: BTreeSet<&str> = log.iter().map(|entry| entry["action"].as_str().unwrap()).collect();
            assert_eq!(Vec::from_iter(actions).join(" "), expected);
        }
    }

    fn a_file_is_logged_at_its_first_read_and_its_repeats_are_counted(w) {
        w.sh("mkdir src && for n in $(seq 300); do echo x >src/$n; done && echo x | tee often >.env").ok();
        w.run("", "for n in $(seq 5); do cat src/* often often .env; cat $OUT/secret; done >/dev/null 2>&1; true").ok();
        let log = w.log("last");
        let count = |entry: &Value| entry["details"]["count"].as_u64().unwrap_or(1);
        let of = |name: &str| log.iter().filter(|entry| entry["target"].as_str().unwrap().ends_with(name)).map(count).collect::<Vec<_>>();
        assert_eq!((of("/often"), of("/.env"), of("/outside/secret")), (vec![1, 9], vec![1; 5], vec![1; 5]));
        let reads = log.iter().filter(|entry| entry["target"].as_str().unwrap().contains("/src/") || entry["details"]["operation"] == "other-repeats");
        assert!(reads.clone().count() <= 401 && reads.map(count).sum::<u64>() >= 1500);
        w.sh("holdpen audit verify").ok();
    }

    fn a_log_that_is_nearly_full_is_said_while_the_command_can_be_saved(w) {
        let fill = |count: u32| python(&format!("for n in range({count}): open(f'made-{{n}}', 'w').close()"));
        let script = format!("{}; until [ -e go ]; do sleep 0.1; done; {}", fill(2500), fill(2500));
        let run = w.start(&format!("{} 2>said", w.run_line("--audit-size 1 --monitor off", &script)));
        eventually("it warns", || w.has("said") && w.read("said").contains("80% of the audit"));
        w.sh("holdpen quota last --audit-size 10 && touch go").ok();
        run.finish().ok();
        assert_eq!(w.read("said").matches("80%").count(), 1);
    }

    fn repeats_fold_and_none_is_lost(w) {
        w.run("", &python("for _ in range(5000): open('same', 'w').close()")).ok();
        let entries = w.log("last --action file-write");
        let same = entries.iter().filter(|entry| entry["target"] == json!(w.project.join("same")));
        assert_eq!(same.map(|entry| entry["details"]["count"].as_u64().unwrap_or(1)).sum::<u64>(), 5000);
        assert!(entries.len() < 5000);
    }

    fn a_value_from_env_never_reaches_the_database(w) {
        let leak = format!("touch \"$TOKEN\"; /bin/echo Bearer $TOKEN {SECRET} >/dev/null; touch /usr/$TOKEN");
        w.run(&format!("--env TOKEN={SECRET}"), &leak).fails();
        w.sh(&format!("holdpen create box --env TOKEN={SECRET}")).ok();
        w.exec("box", &leak).fails();
        w.sh("holdpen audit --json; holdpen ps box; cat $STATE/holdpen.db*").says("${TOKEN}").lacks(SECRET);
    }

    fn hostile_text_stays_text(w) {
        w.run("", &python(r#"
            import os
            for name in (b"\x1b[2Jclear", b"two\nlines", b"\xff\xfe", b"=1+1", "\u202e\x9b".encode()):
                open(name, "w")
                try: open(b"/usr/" + name, "w")
                except OSError: pass
            raise SystemExit(1)
        "#)).fails().says("clear").lacks("\u{1b}").lacks("\u{202e}");
        w.sh("holdpen create '=cmd|x'").ok();
        for flags in ["", "--json", "--format jsonl", "--format csv"] {
            w.sh(&format!("holdpen audit {flags} | iconv -f utf-8 -t utf-8")).ok()
                .says("clear").lacks("\u{1b}").lacks("\u{202e}").lacks("\u{9b}").lacks("two\nlines");
        }
        let cells = python("import csv, sys; print({c[0] for row in csv.reader(sys.stdin) for c in row if c} & set('=+-@'))");
        w.sh(&format!("holdpen audit --format csv | {cells}")).prints("set()");
        assert!(w.targets("").contains(&format!("{}/two\nlines", w.project.display())));
    }

    fn bad_pointers_fail_as_they_do_outside(w) {
        let script = python(r#"
            import ctypes
            c = ctypes.CDLL(None, use_errno=True)
            for path in (ctypes.c_void_p(0), ctypes.c_void_p(1), ctypes.c_void_p(2**64 - 1), b"a" * 100000):
                for call in (lambda: c.open(path, 0), lambda: c.rename(path, path), lambda: c.connect(0, path, 2**31)):
                    print(call(), ctypes.get_errno() != 0)
            print(c.execve(b"/bin/true", ctypes.c_void_p(8), None), ctypes.get_errno())
            print(c.openat(-7, b"x", 0), ctypes.get_errno())
        "#);
        w.run("", &script).prints(w.sh(&script).ok().out.trim_end());
    }

    fn a_flood_ends_at_the_audit_size_and_stalls_no_other(w) {
        let flood = python("for n in range(200000): open(f'/tmp/{n % 2}', 'w')\nopen('finished', 'w')");
        let flooding = w.start(&w.run_line("--audit-size 8M", &flood));
        w.sh("cd $OUT && holdpen run -- echo other").prints("other");
        flooding.finish().exits(125).says("Quota exceeded: audit").says("--audit-size");
        assert!(!w.has("finished"));
        assert_eq!(w.targets("last --action quota-exceeded"), ["audit"]);
        w.sh("holdpen audit verify").ok();
    }

    fn a_full_disk_stops_the_command(w) {
        let flood = python("for n in range(200000): open(f'/tmp/{n % 2}', 'w')\nopen('finished', 'w')");
        let script = format!(
            "export HOLDPEN_HOME=$OUT/state; head -c 1M /dev/zero >$OUT/filler; holdpen run -- sh -c {}; echo status $?; \
             rm $OUT/filler; holdpen audit verify && holdpen audit --limit 2", quoted(&flood));
        w.with_mounts("mount -t tmpfs -o size=4m,mode=777 none $OUT", &script)
            .ok().says("status 125").says("the log cannot be written").says("the log was cut here");
        assert!(!w.has("finished"));
    }

    fn filters_and_follow_show_the_right_entries(w) {
        let held = w.start_held("--audit changes", "touch later; cat $OUT/secret; touch /usr/x");
        let follow = w.start("holdpen audit last --follow --action file-write");
        w.write("go", "");
        held.finish().fails();
        follow.finish().ok().says("/ready").says("/later").lacks("spawn");
        let all = w.log("last");
        assert_eq!(w.log("last --limit 3"), all[all.len() - 3..]);
        assert!(w.log("last --denied").iter().map(|entry| &entry["result"]).eq(["denied"]));
        w.sh("sqlite3 $STATE/holdpen.db \"SELECT target FROM sandbox_audit WHERE result = 'denied'\"").prints("/usr/x");
    }
}
