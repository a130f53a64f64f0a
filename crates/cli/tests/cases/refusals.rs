//! Refusals explain themselves, and a clean run is silent.

use serde_json::json;

use crate::support::SECRET;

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

    fn a_checkout_that_changes_a_protected_file_names_it(w) {
        w.with_repository();
        w.sh("echo old >.envrc && git add -A && git commit -qm old && git checkout -qb other \
              && echo new >.envrc && git commit -qam new && git checkout -q main").ok();
        w.run("", "git checkout other").says(&format!("--unprotect {}/.envrc", w.project.display()));
        assert_eq!(w.read(".envrc"), "old");
        w.run("--unprotect .envrc", "git checkout -qf other").ok();
        assert_eq!(w.read(".envrc"), "new");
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
