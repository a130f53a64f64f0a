//! `import`: srt's settings become a policy that allows no more than they did.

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

    fn a_file_that_is_not_srts_is_refused_with_the_cause(w) {
        for (text, words) in [("", "not valid JSON"), ("{}", "neither"), (r#"{"network": {"allowedDomains": "a.test"}}"#, "must be a list"), ("[1]", "srt's settings")] {
            w.write("srt.json", text);
            w.sh("holdpen import srt.json -o policy.toml").exits(1).says(words);
        }
        w.sh("holdpen import -o policy.toml").exits(1).says(".srt-settings.json");
        assert!(!w.has("policy.toml"));
    }
}
