//! `import`: another sandbox's settings become a policy that allows no more than they did.

use serde_json::json;

use crate::support::SECRET;

cases! {
    fn the_imported_policy_holds_and_all_else_is_listed(w) {
        w.sh("mkdir -p config/open data && echo one | tee config/app >data/a && cp $OUT/secret key").ok();
        let settings = json!({
            "network": {
                "allowedDomains": ["*.example.test", "a.bad.test", "git.test", "no host"], "deniedDomains": ["*.bad.test", "*:22"],
                "allowUnixSockets": ["/run/docker.sock"], "allowLocalBinding": true,
            },
            "filesystem": { "denyRead": ["key"], "allowWrite": [".", "config/open", "src/*.ts"], "denyWrite": ["config", ".env"], "allowGitConfig": true },
            "ignoreViolations": { "*": ["/usr/bin"] }, "ofTheFuture": 1,
        });
        w.write("../.srt-settings.json", format!("\u{feff}{settings:#}").replace('\n', "\r\n"));
        let left_out = ["a.bad.test", "no host", "docker.sock", "allowLocalBinding", "config/open", "src/*.ts", "allowGitConfig", "ignoreViolations", "ofTheFuture", "Stricter: denyWrite .env"];
        left_out.iter().fold(w.sh("holdpen import -o policy.toml").ok(), |ran, entry| ran.says(entry));
        w.run("--policy policy.toml", "echo two >data/a && cat config/app").prints("one");
        for refused in ["cat key", "echo x >config/app", "echo x >config/open/new", "echo x >.env"] {
            w.run("--policy policy.toml", refused).fails().lacks(SECRET);
        }
        for (target, allowed) in [("a.example.test:443", true), ("git.test:443", true), ("git.test:22", false), ("a.example.test:22", false), ("a.bad.test:443", false)] {
            assert_eq!(w.sh(&format!("holdpen why last network:access {target} --json")).json()["allowed"], allowed, "{target}");
        }
    }

    fn without_a_writable_path_nothing_is_writable(w) {
        w.write("srt.json", r#"{"network": {"allowedDomains": []}}"#);
        w.sh("holdpen import srt.json >policy.toml").ok();
        w.run("--policy policy.toml", "touch new").fails();
        w.run("--policy srt.json", "true").exits(125).says("holdpen import");
    }

    fn no_grant_reopens_what_a_denial_covers(w) {
        w.sh("mkdir keys && for file in .env a.env keys/one; do cp $OUT/secret $file; done && echo plain >plain").ok();
        let files = json!({ "allowRead": ["."], "allowWrite": [".", "a.env"], "denyRead": ["**/*.env", "keys"], "denyWrite": [".env", "keys/one", "plain"] });
        w.write("srt.json", json!({ "filesystem": files }).to_string());
        w.sh("holdpen import srt.json -o policy.toml").ok();
        w.run("--policy policy.toml", "cat .env a.env keys/one plain; touch new; ! echo >plain").prints("plain");
    }

    fn claude_codes_settings_are_read(w) {
        w.sh("mkdir -p .claude src/deep ~/cache && cp $OUT/secret src/deep/.env && cp $OUT/secret key && cp $OUT/secret token && echo one >locked").ok();
        let sandbox = json!({ "enabled": true, "excludedCommands": ["docker"], "network": { "allowedDomains": ["a.test"] }, "filesystem": { "allowWrite": ["~/cache"], "denyRead": ["./key"] } });
        let permissions = json!({ "allow": ["WebFetch(domain:b.test)"], "deny": ["Read(.env)", "Read(/token)", "Edit(./locked)", "Bash(curl:*)"] });
        w.write(".claude/settings.json", json!({ "model": "any", "sandbox": sandbox, "permissions": permissions }).to_string());
        w.sh("holdpen import .claude/settings.json -o holdpen.toml && holdpen trust").ok().says("excludedCommands").says("Bash(curl:*)");
        w.run("", "cat key token src/deep/.env locked; touch new ~/cache/a && ! echo >locked").prints("one");
        for (host, allowed) in [("a.test", true), ("b.test", true), ("api.anthropic.com", false)] {
            assert_eq!(w.sh(&format!("holdpen why last network:access {host}:443 --json")).json()["allowed"], allowed);
        }
    }

    fn codexs_settings_are_read(w) {
        w.with_repository();
        w.sh("mkdir ~/cache && cp $OUT/secret src/a.env").ok();
        let import = |text: &str| {
            w.write("../config.toml", text);
            w.sh("holdpen import ../config.toml -o ../policy.toml --force")
        };
        let reaches = |host: &str| w.sh(&format!("holdpen why last network:access {host}:443 --json")).json()["allowed"] == true;
        import("model = 'any'").ok().says("read-only");
        w.run("--policy ../policy.toml", "cat src/a && ! touch new").prints("one");
        import("sandbox_mode = 'workspace-write'\n[sandbox_workspace_write]\nwritable_roots = ['~/cache']").ok();
        w.run("--policy ../policy.toml", "touch new ~/cache/a && ! touch .git/new").ok();
        assert!(!reaches("a.test"));
        import(
            "default_permissions = 'own'\n[permissions.base]\nextends = ':workspace'\nfilesystem.':workspace_roots' = { '**/*.env' = 'deny', src = 'read' }\n\
             [permissions.own]\nextends = 'base'\nnetwork = { enabled = true, domains = { '**.a.test' = 'allow', 'bad.a.test' = 'deny' } }",
        )
        .ok();
        w.run("--policy ../policy.toml", "cat src/a src/a.env; touch newer && ! touch src/new").prints("one");
        assert!(reaches("a.test") && reaches("b.a.test") && !reaches("bad.a.test") && !reaches("b.test"));
        import("default_permissions = 'own'\npermissions.own.extends = 'own'").exits(1).says("extends itself");
    }

    fn a_read_only_git_folder_stays_so_from_a_subfolder(w) {
        w.with_repository();
        w.write("../config.toml", "sandbox_mode = 'workspace-write'");
        for folder in [".", "src"] {
            w.sh(&format!("cd {folder} && holdpen import ~/config.toml -o holdpen.toml && holdpen trust")).ok();
            for flags in ["", "--no-saved-policy --policy holdpen.toml"].into_iter().take(if folder == "." { 1 } else { 2 }) {
                w.sh(&format!("cd src && {}", w.run_line(flags, "git status >/dev/null && touch new && ! git commit -q --allow-empty -m new"))).ok();
            }
        }
        w.sh("cd src && holdpen run --no-saved-policy -- git commit -q --allow-empty -m new").ok();
    }

    fn any_other_file_is_refused_with_the_cause(w) {
        for (text, words) in [
            ("", "it is empty"),
            ("{}", "no format that holdpen knows"),
            ("[1]", "no format that holdpen knows"),
            ("{\n// mine\n}", "cannot hold a comment"),
            (r#"{"meta": {"name": "x"}, "filesystem": {"read": ["~/library"]}}"#, "no format that holdpen knows"),
            (r#"{"network": {"allowedDomains": "a.test"}}"#, "must be a list"),
            (r#"{"network": {"allowedDomains": ["*"], "deniedDomains": ["no host"]}}"#, "closes something"),
            (r#"{"filesystem": {"allowWrite": ["."]}, "command": {"deny": ["git push"]}}"#, "closes something"),
        ] {
            w.write("srt.json", text);
            w.sh("holdpen import srt.json -o policy.toml").exits(1).says(words);
        }
        w.sh("holdpen import -o policy.toml").exits(1).says(".srt-settings.json");
        assert!(!w.has("policy.toml"));
    }
}
