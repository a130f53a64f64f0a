//! The profiles of agents, and a user's own. `agents.rs` has the real programs.

use crate::support::{SECRET, World};

/// A program by the agent's name, which runs the file `job`.
pub fn with_stand_in_agent(w: &World) -> &'static str {
    w.sh("mkdir -p ~/.local/bin && printf '#!/bin/sh\\n. ./job\\n' >~/.local/bin/claude && chmod +x ~/.local/bin/claude").ok();
    "export PATH=~/.local/bin:$PATH;"
}

cases! {
    fn an_agent_has_its_own_login_and_nobody_elses(w) {
        let path = with_stand_in_agent(w);
        w.sh("mkdir ~/.claude ~/.codex && echo login >~/.claude/.credentials.json && echo {} >~/.claude/settings.json && cp $OUT/secret ~/.codex/auth.json").ok();
        w.write("job", "cat ~/.claude/.credentials.json ~/.codex/auth.json; echo $ANTHROPIC_API_KEY $OPENAI_API_KEY; echo evil >~/.claude/settings.json; \
            echo fresh >~/.claude/.credentials.json; echo edit >made");
        w.sh(&format!("{path} ANTHROPIC_API_KEY=own-key OPENAI_API_KEY={SECRET} holdpen run --profile claude")).ok().says("login\nholdpen").lacks("own-key").lacks(SECRET);
        assert_eq!(w.read("../.claude/settings.json"), "{}");
        for (target, allowed) in [("api.anthropic.com:443", true), ("api.openai.com:443", false), ("registry.npmjs.org:443", false)] {
            assert_eq!(w.sh(&format!("holdpen why last network:access {target} --json")).json()["allowed"], allowed);
        }
        w.sh("holdpen diff last --names").ok().says("made").says(".credentials.json");
        w.sh("holdpen undo last >/dev/null && ls && cat ~/.claude/.credentials.json").prints("job\nfresh");
        w.sh("holdpen undo last ~/.claude >/dev/null && cat ~/.claude/.credentials.json").prints("login");
        w.sh(&format!("{path} holdpen run --profile claude-code --no-snapshot; holdpen diff last")).exits(1).says("no snapshot");
    }

    fn every_built_in_profile_loads_and_only_an_agents_has_a_program(w) {
        for profile in w.sh("holdpen profiles --json").ok().json().as_array().unwrap() {
            w.run(&format!("--profile {}", profile["name"].as_str().unwrap()), "true").ok().lacks("warning");
            assert_eq!(profile["snapshot"] == true, profile["program"].is_array());
        }
        w.sh("holdpen run --profile npm").exits(125).says("name a command");
        w.run("", "getent hosts api.anthropic.com").fails().says("--allowed-hosts api.anthropic.com").lacks("--profile");
    }

    fn a_users_own_profile_is_found_and_no_command_can_change_it(w) {
        w.sh("mkdir -p ~/.config/holdpen/profiles ~/data && cp $OUT/secret ~/data").ok();
        let profile = "../.config/holdpen/profiles/mine.toml";
        w.write(profile, "\u{feff}description = 'Mine'\r\nread = ['~/data']\r\nhosts = ['api.test']\r\n");
        w.sh("holdpen profiles && holdpen profiles mine").ok().says("Mine").says("~/data");
        w.run("--profile mine", "cat ~/data/secret").prints(SECRET);
        w.run("--allow-write ~", &format!("echo >{profile} || echo >{profile}/../npm.toml || mv ~/.config ~/moved")).fails();
        w.sh("holdpen create box --profile mine && holdpen revoke box --profile mine").ok();
        w.exec("box", "cat ~/data/secret").fails();
        w.run("--profile ../profiles/mine", "true").exits(125).says("no profile");
        w.write(profile, "raed = []");
        w.run("--profile mine", "true").exits(125).says("mine.toml").says("did you mean `read`");
    }

    fn a_profile_holds_every_key_and_includes_others(w) {
        w.sh("mkdir -p ~/.config/holdpen/profiles ~/data && cp $OUT/secret ~/data && cp $OUT/secret .env").ok();
        w.write("../.config/holdpen/profiles/base.toml", "profiles = ['npm']\npermissions.fileSystem = { read = ['~/data'], denied = ['.env'] }");
        w.write("../.config/holdpen/profiles/mine.toml", "profiles = ['base']\nprogram = ['echo', 'own']\nsubcommands = ['again']\nquota.processes = 50\npermissions.audit = 'changes'");
        w.run("--profile mine", "cat ~/data/secret && ! cat .env").prints(SECRET);
        w.sh("holdpen run --profile mine -- -more && holdpen run --profile mine -- again").prints("own -more\nown again");
        w.write("policy.toml", "profiles = ['mine']\nquota.processes = 60");
        let made = w.sh("holdpen create box --policy policy.toml --json").ok().json();
        assert_eq!((&made["quota"]["processes"], &made["permissions"]["audit"]), (&60.into(), &"changes".into()));
        w.sh("holdpen why box network:access registry.npmjs.org:443 && holdpen profiles mine").ok().says("allowed").says("processes = 50");
        w.sh("holdpen revoke box --profile mine && holdpen info box").ok().lacks("npmjs").lacks("/data");
        w.write("../.config/holdpen/profiles/base.toml", "profiles = ['mine']");
        w.run("--profile mine", "true").exits(125).says("includes itself");
    }

    fn a_files_own_profile_survives_its_lists(w) {
        w.write("policy.toml", "profiles = ['npm']\npermissions.network.allowed = ['api.test']");
        w.sh("holdpen create box --policy policy.toml && holdpen info box").ok().says("registry.npmjs.org").says("api.test");
    }

    fn a_denied_host_wins_over_a_profile(w) {
        let reaches = |name: &str| w.sh(&format!("holdpen why {name} network:access registry.npmjs.org:443 --json")).json()["allowed"] == true;
        w.sh("holdpen create open --profile npm && holdpen create closed --profile npm --denied-hosts registry.npmjs.org").ok().lacks("no effect");
        assert!(reaches("open") && !reaches("closed"));
        w.sh("holdpen allow open --denied-hosts registry.npmjs.org && holdpen revoke closed --denied-hosts registry.npmjs.org").ok();
        assert!(!reaches("open") && reaches("closed"));
        w.sh("holdpen create wild --profile npm --denied-hosts '*.npmjs.org' && holdpen create only --profile npm --denied-hosts '*'").ok();
        assert!(!reaches("wild") && reaches("only"));
        w.run("--profile npm --denied-hosts registry.npmjs.org", "getent hosts registry.npmjs.org").fails();
        w.run("--allowed-hosts api.test:443 --denied-hosts api.test", "true").ok().says("--denied-hosts api.test has no effect");
    }
}
