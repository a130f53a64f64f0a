//! `report`: what a sandbox did, on one screen.

use serde_json::{Value, json};

use crate::profiles::with_stand_in_agent;
use crate::support::World;
use crate::support::network::{API, Server};

fn column(w: &World, list: &str, key: &str) -> Vec<Value> {
    w.sh("holdpen report last --json").ok().json()[list]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one[key].clone())
        .collect()
}

cases! {
    fn it_lists_commands_changes_hosts_refusals_and_alerts(w) {
        w.with_repository();
        let (server, path) = (Server::http("127.0.0.1:0", "hello"), with_stand_in_agent(w));
        let get = format!("curl -s api.test:{}", server.port());
        w.sh("mkdir ~/.ssh && cp $OUT/secret ~/.ssh/id_rsa").ok();
        w.write("job", format!("bash -c \"true && eval 'sh -c true; echo two >src/a' && pwd -P >| /dev/null\"\n{get}\n{get}\ncat {}/.ssh/id_rsa\ngit commit -qam edit", w.home.display()));
        w.sh(&format!("{path} holdpen run --profile claude-code --threshold alert=10 {API}")).ok();
        w.write("mine", "");
        let key = format!("{}/.ssh/id_rsa", w.home.display());
        assert_eq!(column(w, "commands", "command"), [r#"claude --settings '{"sandbox":{"enabled":false}}'"#, "sh -c true; echo two >src/a", &get, &format!("cat {key}"), "git commit -qam edit"]);
        assert_eq!(column(w, "changes", "path"), ["src/a", "refs/heads/main"]);
        assert_eq!(column(w, "hosts", "connections"), [2]);
        assert_eq!(column(w, "refusals", "target"), [json!(key)]);
        assert_eq!(column(w, "alerts", "type"), ["credential-access"]);
        w.sh("holdpen report last").ok().says("$ claude ").says("(exit 0)").says("(2 times)").says("modified src/a").says("1 commit, the last edit").says("to allow it: ");
        w.sh("holdpen undo last && holdpen report last").ok().says("written src/a").says("`undo` has since");
    }

    fn without_a_snapshot_the_log_gives_the_changes(w) {
        w.sh("mkdir src && touch old gone && sleep 0.05").ok();
        w.run("", "mkdir -p src; echo >draft; mv draft src/new; echo >old; rm gone; echo >/tmp/own; echo >~/own").ok();
        let all = w.sh("holdpen report last --json").json();
        assert_eq!(all["changes"], json!([{"path": "src/new", "change": "written"}, {"path": "old", "change": "written"}, {"path": "gone", "change": "deleted"}]));
        assert_eq!(all["commands"].as_array().unwrap().len(), 1);
        w.run("--audit off", "echo >old").ok();
        w.sh("holdpen report last").ok().says("--audit off");
    }

    fn a_busy_sandbox_still_fits_one_screen(w) {
        w.sh("cd $OUT && seq 50 | xargs touch").ok();
        w.write("job", format!("for n in $(seq 50); do touch file$n; cat {}/$n; done", w.outside.display()));
        w.sh("holdpen run -- sh job").fails();
        let screen = w.sh("holdpen report last").ok().says("Changes: 50").says("and 44 more").out;
        assert!(screen.lines().count() <= 40, "{screen}");
        assert_eq!(column(w, "refusals", "count").len(), 50);
    }

    fn text_from_a_command_stays_text(w) {
        w.write("job", "touch '<img src=x> `a` [b](c)' \"$(printf '::error::x\\n# title\\033[2J')\"");
        w.sh("holdpen run --snapshot -- sh job").ok();
        w.sh("holdpen report last --format markdown").ok().says("- added `` <img src=x> `a` [b](c) ``");
        for format in ["text", "markdown"] {
            let out = w.sh(&format!("holdpen report last --format {format}")).ok().says("::error::x").out;
            assert!(!out.contains('\x1b') && out.lines().all(|line| !line.trim_start().starts_with("::") && !line.starts_with("# ")), "{out}");
        }
    }
}
