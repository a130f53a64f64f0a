//! Sandboxes that last, through every command that manages them.

use serde_json::{Value, json};

use crate::support::{SECRET, World, eventually};

fn names(w: &World, flags: &str) -> Value {
    let listed = w.sh(&format!("chainlesschain sandbox list --json {flags}")).ok().json();
    listed.as_array().unwrap().iter().map(|sandbox| sandbox["agentId"].clone()).collect()
}

cases! {
    fn the_replaced_commands_work_as_typed(w) {
        w.sh(r#"set -e
            chainlesschain db init
            chainlesschain sandbox create agent-001 --allow-read "/data,/config" --allow-write "/tmp"
            chainlesschain sandbox create agent-002 --allowed-hosts "api.example.com,cdn.example.com""#).ok();
        let made = w.sh("chainlesschain sandbox create agent-003 --json").ok().json();
        for key in ["id", "agentId", "status", "permissions", "quota", "resourceUsage", "rootPath", "createdAt"] {
            assert!(made.get(key).is_some(), "{key}");
        }
        let id = made["id"].as_str().unwrap();
        w.sh(&format!(r#"chainlesschain sandbox exec {id} --code "console.log('hello')""#)).prints("hello");
        w.write("script.js", "console.log(6 * 7)");
        assert_eq!(w.sh(&format!("chainlesschain sandbox exec {id} --file script.js --json")).json()["output"], "42\n");
        w.sh(&format!("chainlesschain sandbox destroy {id}")).ok();
        assert!(!w.has(made["rootPath"].as_str().unwrap()));
        w.sh("chainlesschain sandbox list").ok().says("agent-003");
        w.sh("chainlesschain sandbox list --active").ok().says("agent-001").lacks("agent-003");
        assert_eq!(names(w, "--status destroyed"), json!(["agent-003"]));
        assert_eq!(w.log(&format!("{id} --limit 50")).last().unwrap()["action"], "destroy");
    }

    fn the_read_only_scenario_works_as_typed(w) {
        let scenario = r#"set -e; echo '{"a":1}' >/tmp/data.json
            chainlesschain sandbox create --name "readonly-sandbox" \
              --permissions '{
                "fileSystem": {"read":["/tmp","/data"],"write":[],"denied":["/etc"]},
                "network": {"allowed":["api.example.com"],"denied":["*"]},
                "systemCalls": {"allowed":["read","stat"],"denied":["exec","fork"]}
              }'
            chainlesschain sandbox exec readonly-sandbox "cat /tmp/data.json"
            chainlesschain sandbox exec readonly-sandbox "touch /tmp/new" || ls /tmp
            chainlesschain sandbox audit readonly-sandbox
            chainlesschain sandbox exec readonly-sandbox "exec id""#;
        w.with_mounts("mount -t tmpfs none /tmp", scenario).fails()
            .says("{\"a\":1}\ndata.json\n2").says("file-read          /tmp/data.json")
            .says("Permission denied: file write").says("System call denied: exec");
    }

    fn a_server_started_by_one_exec_is_reached_by_the_next(w) {
        w.sh("holdpen create box && holdpen exec box 'echo page >index.html; python3 -m http.server 8000 &'").ok();
        eventually("it answers", || w.exec("box", "curl -s localhost:8000").out == "page\n");
        w.exec("box", "curl -s localhost:8000").prints("page");
        w.sh("holdpen stop box").ok();
        w.exec("box", "cat index.html; curl -s localhost:8000").fails().says("page");
    }

    fn exec_takes_a_folder_variables_and_files(w) {
        w.sh("holdpen create box --env KEPT=stored,value --env FRESH && holdpen exec box 'mkdir sub'").ok();
        w.sh("FRESH=now holdpen exec box --cwd sub --env ONCE=1 'echo ${PWD##*/} $KEPT $FRESH $ONCE'")
            .prints("sub stored,value now 1");
        w.sh("holdpen info box --json; holdpen info box").ok().says("KEPT").lacks("stored,value");
        w.write("tool", "#!/usr/bin/env python3\r\nprint('by shebang')");
        w.sh("holdpen exec box --file tool").prints("by shebang");
        w.sh("holdpen exec box --file absent.js").exits(125).says("check the path");
        w.sh("h=$(command -v holdpen); PATH=/nowhere $h exec box --code 1").exits(125).says("Node");
    }

    fn a_detached_command_is_listed_read_awaited_and_killed(w) {
        w.sh("holdpen create box").ok();
        assert_eq!(w.exec("box --detach --json", "echo out; echo err >&2; exit 3").json()["commandId"], 1);
        let result = w.sh("holdpen wait box 1 --json").ok().json();
        assert_eq!(json!([result["exitCode"], result["stdout"], result["stderr"]]), json!([3, "out\n", "err\n"]));
        w.sh("holdpen wait box 1").exits(3);
        w.sh("holdpen logs box 1").prints("out").says("err");

        w.exec("box --detach", &format!("setsid {0} & {0}", w.sleeper())).prints("2");
        eventually("both sleep", || w.sleepers() == 2);
        assert_eq!(w.sh("holdpen ps box --json").json()[1]["status"], "running");
        w.sh("holdpen kill box 2").ok();
        assert_eq!(w.sleepers(), 0);
        w.sh("holdpen wait box 2").exits(137);
        w.sh("holdpen wait box 9").exits(125).says("no command 9");
    }

    fn a_grant_reaches_the_next_command_and_a_revocation_ends_a_running_one(w) {
        w.sh("holdpen create box").ok();
        w.exec("box", "cat $OUT/secret").fails();
        w.sh("holdpen allow box --allow-read $OUT").ok();
        w.exec("box", "cat $OUT/secret").prints(SECRET);
        w.exec("box --detach", &w.sleeper()).ok();
        eventually("it sleeps", || w.sleepers() == 1);
        w.sh("holdpen allow box --allow-write .").ok();
        assert_eq!(w.sleepers(), 1);
        w.sh("holdpen revoke box --allow-read $OUT").ok();
        assert_eq!(w.sleepers(), 0);
        w.exec("box", "cat $OUT/secret").fails();
        w.sh("holdpen revoke box --allow-read $OUT").exits(1).says("nothing was revoked");
        assert_eq!(w.log("box --action set-permissions").len(), 3);
    }

    fn cp_carries_trees_both_ways_and_follows_no_planted_link(w) {
        w.sh("holdpen create box && mkdir -p tree/sub && echo text >tree/sub/f && holdpen cp tree box:").ok();
        w.exec("box", "cat tree/sub/f; ln -s $OUT out; ln -s $OUT/secret file; mkfifo tree/pipe").prints("text");
        w.sh("holdpen cp box:tree back && cat back/sub/f").prints("text").says("pipe was left out");
        w.sh("holdpen cp box:out/secret stolen").exits(1);
        w.sh("holdpen cp box:../env.json stolen").exits(1);
        w.sh("holdpen cp tree/sub/f box:out/planted").exits(1);
        w.sh("holdpen cp tree/sub/f box:file && holdpen destroy box").ok();
        assert!(!w.has("stolen"));
        w.sh("ls $OUT; cat $OUT/secret").prints(&format!("secret\n{SECRET}"));
    }

    fn destroy_ends_a_busy_sandbox_and_keeps_its_log(w) {
        w.sh("holdpen create box").ok();
        w.exec("box --detach", &format!("mkdir -p a/b && chmod 0 a/b a; {}", w.sleeper())).ok();
        eventually("it sleeps", || w.sleepers() == 1);
        w.sh("holdpen destroy box >/dev/null && find $STATE/sandboxes $STATE/live -mindepth 1").prints("");
        assert_eq!(w.sleepers(), 0);
        assert!(!w.log("box --action spawn").is_empty());
        w.sh("holdpen audit verify box && holdpen create box").ok();
    }

    fn a_dead_supervisor_takes_its_commands_along_and_is_replaced(w) {
        let id = w.sh("holdpen create box --json").json()["id"].as_str().unwrap().to_owned();
        w.exec("box --detach", &format!("echo kept >file; {}", w.sleeper())).ok();
        eventually("it sleeps", || w.sleepers() == 1);
        w.sh(&format!("kill -9 $(pgrep -f '__supervis[e] {id}')")).ok();
        eventually("it is gone", || w.sleepers() == 0);
        w.exec("box", "cat file").prints("kept");
        assert_eq!(w.sh("holdpen ps box --json").json()[0]["status"], "lost");
    }

    fn a_sandbox_is_found_by_name_id_prefix_or_last(w) {
        let name = "../an agent: 一\u{1b}[2J";
        let id = w.sh(&format!("holdpen create '{name}' --json")).json()["id"].clone();
        w.sh("mkdir sub; cd sub; holdpen run -- true").ok();
        for word in [name, id.as_str().unwrap(), &id.as_str().unwrap()[..7], "last"] {
            assert_eq!(w.sh(&format!("holdpen info '{word}' --json")).json()["id"], id);
        }
        w.sh("holdpen list").ok().lacks("\u{1b}");
        assert_eq!((names(w, ""), names(w, "--runs").as_array().unwrap().len()), (json!([name]), 2));
    }

    fn cleanup_spares_what_is_recent_or_busy(w) {
        w.sh("holdpen create idle && holdpen create busy && holdpen run -- true").ok();
        w.exec("busy --detach", &w.sleeper()).ok();
        assert_eq!(w.sh("holdpen cleanup --json").json()["removedRuns"], 0);
        assert_eq!(w.sh("holdpen cleanup --json --older-than 1ms").json()["removedRuns"], 1);
        assert_eq!(names(w, "--active --runs"), json!(["busy"]));
        w.sh("ls $STATE/homes").prints("");
        w.sh("holdpen audit verify").ok();
    }

    fn many_processes_share_a_fresh_state_folder(w) {
        w.sh("for n in $(seq 12); do holdpen run -- echo run & holdpen create box$n >/dev/null & done; wait")
            .prints(&["run"; 12].join("\n")).lacks("holdpen:");
        w.sh("for n in $(seq 12); do holdpen exec box1 'echo exec' & done; wait").prints(&["exec"; 12].join("\n"));
        let status = w.sh("holdpen status --json").json();
        assert_eq!(json!([status["active"], status["runs"]]), json!([12, 12]));
        w.sh("holdpen audit verify && stat -c %a $STATE").ok().says("\n700");
    }

    fn doctor_names_the_isolation_or_the_fix(w) {
        assert_eq!(w.sh("holdpen doctor --json").ok().json()["isolation"], "namespaces");
        // This limit belongs to the new user namespace, not to the machine.
        let blocked = |script: &str| w.sh(&format!("unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; {script}'"));
        blocked("holdpen doctor").ok().says("absent  user namespaces").says("sysctl user.max_user_namespaces").says("`landlock` isolation");
        blocked("holdpen run --isolation namespaces -- touch started").exits(125).says("sysctl user.max_user_namespaces");
        assert!(!w.has("started"));
        assert_eq!(blocked("holdpen run --json -- touch started").ok().json()["isolation"], "landlock");
        assert!(w.has("started"));
        w.sh("holdpen completions bash | bash -n && holdpen completions zsh").ok().says("allow-read");
    }
}
