//! Each mistake gives one message with its cause and its fix, starts nothing and loses nothing.

cases! {
    fn a_denial_that_misses_the_workspace_is_pointed_out(w) {
        w.sh("holdpen create one --deny '*.key'").ok().says("not the sandbox's workspace");
        w.sh("holdpen create two --deny '**/*.key' && holdpen create three --allow-read . --deny '*.key'").ok().lacks("warning");
    }
    fn a_bad_policy_never_starts_the_command(w) {
        w.write("typo.toml", "[permissions]\nfilesystem = { denied = ['key'] }");
        w.write("broken.json", "{\"permissions\":\n");
        w.write("latin.toml", b"# caf\xe9");
        for (flags, status, words) in [
            ("--policy typo.toml", 125, "line 2, at permissions.filesystem: unknown key `filesystem` (did you mean `fileSystem`?)"),
            ("--policy broken.json", 125, "not valid JSON"),
            ("--policy latin.toml", 125, "save it as UTF-8"),
            ("--policy absent.toml", 125, "check the path after --policy"),
            ("--policy /dev/zero", 125, "larger than 4 MiB"),
            (r#"--permissions '{"network":{"alowed":[]}}'"#, 125, "did you mean `allowed`?"),
            (r#"--quota '{"memory":0}'"#, 125, "512M"),
            ("--profile nmp", 125, "choose from"),
            ("--allowed-hosts https://a.test/", 125, "without a scheme"),
            ("--deny-syscall exce", 125, "did you mean"),
            ("--deny '$HOME/.ssh'", 125, "is not expanded"),
            ("--memory 2x", 2, "512M"),
            ("--storage -1", 2, "512M"),
            ("--memory 99999999999t", 2, "too large"),
            ("--timeout soon", 2, "30s"),
            ("--alow-read x", 2, "--allow-read"),
        ] {
            w.run(flags, "touch started").exits(status).says(words);
            assert!(!w.has("started"), "{flags}");
        }
    }

    fn a_policy_within_the_limit_holds_and_a_larger_one_is_refused(w) {
        let policy = |count: usize| {
            let denied: Vec<String> = (0..count).map(|n| format!("{n:0100}")).collect();
            serde_json::json!({ "permissions": { "fileSystem": { "denied": denied } } }).to_string()
        };
        w.write("policy.json", policy(12_000));
        w.run("--policy policy.json", &format!("touch fine {:0100}", 11_999)).fails();
        w.sh("ls").prints("fine\npolicy.json");
        w.write("policy.json", policy(20_001));
        w.run("--policy policy.json", "true").exits(125).says("at most 20000");
    }

    fn an_unknown_or_destroyed_sandbox_is_named_as_such(w) {
        for line in ["info x", "destroy x", "audit x", "stop x", "ps x", "cp x:a b", "why x file:read a"] {
            w.sh(&format!("holdpen {line}")).exits(1).says("Sandbox not found");
        }
        assert_eq!(w.sh("holdpen exec x true --json").exits(1).json()["error"]["code"], "WORKSPACE_NOT_FOUND");
        w.sh("holdpen create x && holdpen create x").exits(1).says("exists already");
        w.sh("holdpen destroy x && holdpen destroy x").exits(1).says("Sandbox already destroyed");
        w.exec("x", "true").exits(125).says("Sandbox already destroyed");
    }

    fn a_read_only_state_folder_is_named(w) {
        w.sh("holdpen create kept").ok();
        w.with_mounts("mount -o bind,ro $STATE $STATE", &w.run_line("", "touch started")).exits(125).says("HOLDPEN_HOME");
        assert!(!w.has("started"));
        w.sh("holdpen list").says("kept");
    }

    fn a_full_state_folder_is_named_and_loses_nothing(w) {
        let script = "export HOLDPEN_HOME=$OUT/state; holdpen create kept; cat /dev/zero >$OUT/filler; \
                      holdpen run -- touch started; echo run $?; holdpen create lost; echo create $?; \
                      rm $OUT/filler; holdpen list | grep -c -e kept -e lost; holdpen audit verify";
        w.with_mounts("mount -t tmpfs -o size=2m,mode=777 none $OUT", script)
            .ok().says("run 125\ncreate 1\n1\nOK").says("free some space");
        assert!(!w.has("started"));
    }

    fn a_database_of_another_version_is_left_alone(w) {
        let sql = |query: &str| w.sh(&format!("sqlite3 $STATE/holdpen.db '{query}'")).ok();
        w.sh("holdpen create kept").ok();
        sql("PRAGMA user_version = 99");
        w.sh("holdpen list").ok().says("kept");
        sql("UPDATE holdpen_meta SET oldest_writer = 99");
        w.run("", "touch started").exits(125).says("upgrade holdpen");
        assert!(!w.has("started"));
        sql("SELECT agent_id FROM sandbox_instances").prints("kept");
        w.sh("mkdir $OUT/s; yes | head -999 >$OUT/s/holdpen.db; HOLDPEN_HOME=$OUT/s holdpen list").exits(1).says("restore it");
    }
}
