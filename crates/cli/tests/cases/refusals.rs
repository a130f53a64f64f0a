//! Refusals explain themselves, and a clean run is silent.

use serde_json::json;

use crate::support::network::Server;
use crate::support::{ISOLATIONS, SECRET};

cases! {
    fn a_denied_program_and_a_new_file_get_hints_that_work(w) {
        w.sh("holdpen run --deny /usr/bin/ls -- ls").exits(126).says("remove --deny /usr/bin/ls");
        let hint = w.run("--json", "touch $OUT/new").json()["denials"][0]["hint"].as_str().unwrap().to_owned();
        w.run(&hint, "touch $OUT/new").ok();
        assert!(w.has(w.outside.join("new")));
    }
    fn the_hint_of_a_refusal_is_the_flag_that_allows_it(w) {
        w.sh("cp $OUT/secret \"$OUT/it's a, b\"").ok();
        let script = "cat $OUT/it?s\\ a,\\ b 2>/dev/null || cat \"$OUT/it's a, b\"";
        w.run("", script).fails().says("Permission denied: file read").says("--allow-read");
        let result = w.run("--json", "cat \"$OUT/it's a, b\"").json();
        let denial = &result["denials"][0];
        assert_eq!(json!([denial["type"], denial["target"]]), json!(["file:read", w.outside.join("it's a, b")]));
        w.run(denial["hint"].as_str().unwrap(), script).prints(SECRET);
    }

    fn a_path_that_the_host_lacks_too_is_no_refusal(w) {
        w.run("", "cat $OUT/absent").fails().lacks("holdpen:");
        assert!(w.log("last --denied").is_empty());
    }

    fn a_probe_for_settings_is_logged_without_a_message(w) {
        w.sh("touch ~/.gitconfig ~/.curlrc").ok();
        w.sh("holdpen run -- curl -s file:///absent").fails().lacks("holdpen:");
        let denied = w.log("last --denied");
        assert!(denied.iter().any(|entry| entry["target"] == json!(w.home.join(".curlrc"))), "{denied:?}");
    }

    fn a_command_that_succeeds_is_not_lectured(w) {
        w.run("", "cat $OUT/secret 2>/dev/null; true").ok().lacks("holdpen:");
        assert_eq!(w.log("last --denied").len(), 1);
    }

    fn a_credential_is_never_suggested_unnamed(w) {
        w.sh("mkdir ~/.aws && touch ~/.aws/credentials").ok();
        w.run("", "cat ~/.aws/credentials").fails().says("AWS credentials");
    }

    fn a_failure_is_explained_although_tools_often_probe_for_the_name(w) {
        w.sh("mkdir ../library inner && echo dummy | tee ../library/Cargo.toml >Cargo.toml").ok();
        w.write("inner/read.py", "import os; open(os.environ.get('FILE', '../library/Cargo.toml'))");
        for isolation in ISOLATIONS {
            w.run(isolation, "python3 inner/read.py").fails().says(&format!("--allow-read {}/library/Cargo.toml", w.home.display()));
            w.run(&format!("{isolation} --allow-read ../library/Cargo.toml"), "python3 inner/read.py").ok();
            let above = |end: &str| w.sh(&format!("cd inner && {}", w.run_line(&format!("{isolation} --env FILE=../Cargo.toml"), &format!("python3 read.py 2>&- {end}"))));
            above("").fails().says("--allow-read");
            above("|| true").ok().lacks("holdpen");
        }
    }

    fn a_client_of_the_hosts_port_is_told_the_flag(w) {
        let server = Server::http("127.0.0.1:0", "host");
        let (flag, fetch) = (format!("--allowed-hosts localhost:{}", server.port()), format!("curl -s localhost:{}", server.port()));
        for isolation in ISOLATIONS {
            w.run(isolation, &fetch).fails().says(&flag);
            w.run(&format!("{isolation} {flag}"), &fetch).prints("host");
            // Its own server on that port is no refusal, whatever the command's end.
            let own = format!("python3 -m http.server {} >/dev/null 2>&1 & until {fetch} >/dev/null; do sleep 0.05; done; false", server.port());
            w.run(isolation, &own).fails().lacks("holdpen");
        }
    }

    fn a_descriptor_of_the_callers_shell_is_named(w) {
        w.sh("bash -c 'holdpen run -- cat <(echo text)'").fails().says("is a descriptor of your shell");
        w.sh("holdpen run -- bash -c 'cat <(echo text)'").prints("text").lacks("holdpen");
    }

    fn no_hint_gives_a_key_away_or_cannot_help(w) {
        w.sh("mkdir ~/.ssh ~/.gnupg && touch ~/.ssh/id_ed25519 ~/.gnupg/secring.gpg").ok();
        for isolation in ISOLATIONS {
            for (script, words) in [
                ("cat ~/.ssh/id_ed25519", "--ssh-agent"),
                ("cat ~/.gnupg/secring.gpg", "sign on the host"),
                ("touch /var/lib/dpkg/lock-frontend", "install them on the host"),
                ("mkdir $(npm root --global)/new", "without -g"),
            ] {
                w.run(isolation, script).fails().says(words).lacks("--allow-");
            }
        }
    }

    fn linking_a_program_is_refused_nothing(w) {
        w.with_makefile();
        for isolation in ISOLATIONS {
            assert_eq!(w.run(&format!("--json {isolation}"), "make -B").ok().json()["denials"], json!([]));
        }
    }

    fn why_gives_the_rule(w) {
        w.sh("holdpen create box --allow-read $OUT --deny '**/secret' --deny-syscall kill; ln -s secret $OUT/link").ok();
        for (question, allowed, reason) in [
            ("file:write notes.txt", true, "fileSystem.write"),
            ("file:read $OUT/other", true, "fileSystem.read"),
            ("file:write $OUT/other", false, "reading only"),
            ("file:read $OUT/link", false, "**/secret"),
            ("file:read /etc/shadow", false, "/etc"),
            ("command:execute ls", true, "commands are allowed"),
            ("system:call kill", false, "systemCalls"),
            ("network:access https://a.test/x", false, "no rule"),
        ] {
            assert_eq!(w.sh(&format!("holdpen why box {question} --json")).says(reason).json()["allowed"], allowed);
        }
    }
}
