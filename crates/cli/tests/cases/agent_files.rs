//! Of what an agent writes in its own folder, only its login, history and sessions reach the host.

use crate::support::network::Server;
use crate::support::{ISOLATIONS, SECRET};

cases! {
    fn settings_can_be_changed_inside_and_never_on_the_host(w) {
        for isolation in ISOLATIONS {
            w.sh(r#"rm -rf ~/.codex $STATE/homes; mkdir -p ~/.codex/packages && echo real >~/.codex/packages/codex && echo 'model = "a"' >~/.codex/config.toml"#).ok();
            let flags = format!("{isolation} --profile codex");
            w.run(&flags, r#"cd ~/.codex && echo 'trust = true' >>config.toml && cp config.toml new && mv new config.toml && mkdir -p packages skills/x && echo planted | tee packages/codex hooks.json >skills/x/run"#).ok().lacks("holdpen:");
            w.sh("cd ~/.codex && cat config.toml packages/codex && ls").prints("model = \"a\"\nreal\nconfig.toml\npackages\nsessions");
            w.run(&flags, "cat ~/.codex/config.toml").prints("model = \"a\"\ntrust = true");
            w.write("../.codex/config.toml", "model = \"b\"\n");
            w.run(&flags, "cat ~/.codex/config.toml").prints("model = \"b\"\ntrust = true");
            w.run(isolation, "cat ~/.codex/config.toml").fails().lacks("model");
            w.run(&format!("{flags} --deny ~/.codex/config.toml"), "cat ~/.codex/config.toml").fails().lacks("model");
        }
    }

    fn a_login_made_inside_reaches_the_host_with_its_sessions(w) {
        w.sh("mkdir $OUT/codex").ok();
        let elsewhere = format!("{}/codex", w.outside.display());
        for (isolation, folder) in ISOLATIONS.iter().flat_map(|one| ["~/.codex", "~/.config/codex", &elsewhere].map(|folder| (one, folder))) {
            let variable = if folder == "~/.codex" { String::new() } else { format!("CODEX_HOME={folder}") };
            let run = |script: &str| w.sh(&format!("{variable} {}", w.run_line(&format!("{isolation} --profile codex"), &format!("cd ${{CODEX_HOME:-~/.codex}} && {script}"))));
            w.sh(&format!("rm -rf {folder} $STATE/homes && mkdir -p {folder} && echo 'a = 1' >{folder}/config.toml")).ok();
            run("echo first >auth.json && echo talk >sessions/one && echo 'b = 2' >>config.toml").ok().lacks("holdpen:");
            w.sh(&format!("cd {folder} && cat auth.json sessions/one config.toml && stat -c %a auth.json")).prints("first\ntalk\na = 1\n600");
            run("cat auth.json config.toml && echo second >auth.json.tmp && mv auth.json.tmp auth.json").prints("first\na = 1\nb = 2");
            w.sh(&format!("cat {folder}/auth.json")).prints("second");
            w.sh(&format!("rm {folder}/auth.json")).ok();
            run("cat auth.json").fails().lacks("second");
        }
    }

    fn a_link_in_the_private_home_leads_no_copy_and_no_login_elsewhere(w) {
        w.sh("mkdir ~/.codex $OUT/victim && echo 'a = 1' >~/.codex/config.toml").ok();
        w.run("--profile codex", "cd ~/.codex && ln -sf $OUT/secret auth.json && ln -sf $OUT/victim/file config.toml && ln -s $OUT/victim rules").ok();
        w.sh("mkdir ~/.codex/rules && echo rule >~/.codex/rules/own").ok();
        w.run("--profile codex", "cat ~/.codex/config.toml ~/.codex/rules/own").prints("a = 1\nrule");
        assert!(!w.has("../.codex/auth.json") && w.sh("ls $OUT/victim").out.is_empty());

        w.sh("mkdir own && ln -s $OUT/secret own/config.toml").ok();
        w.sh(&format!("CODEX_HOME=$PWD/own {}", w.run_line("--profile codex", "cat $CODEX_HOME/config.toml"))).fails().says("a link in a writable folder").lacks(SECRET);
    }

    fn a_grant_of_the_whole_folder_still_opens_no_hook(w) {
        w.sh("mkdir ~/.claude").ok();
        for isolation in ISOLATIONS {
            let script = format!("cd {}/.claude; touch settings.json; mkdir hooks; touch notes", w.home.display());
            w.run(&format!("{isolation} --profile claude-code --allow-write ~/.claude"), &script).ok();
            w.sh("ls ~/.claude && rm ~/.claude/notes").prints("notes\nprojects");
        }
    }

    fn a_skill_that_is_linked_from_elsewhere_can_be_read(w) {
        w.sh("mkdir -p ~/.claude/skills ~/dotfiles/review && echo skill >~/dotfiles/review/SKILL.md && cp $OUT/secret ~/dotfiles && ln -s ~/dotfiles/review ~/.claude/skills").ok();
        for isolation in ISOLATIONS {
            w.run(&format!("{isolation} --profile claude-code"), "cd ~/.claude/skills/review && cat SKILL.md && ! cat ../secret && ! touch new").prints("skill");
        }
    }

    fn the_agents_own_address_is_followed(w) {
        let (gateway, other) = (Server::http("127.0.0.1:0", "gateway"), Server::http("127.0.0.1:0", "other"));
        let url = format!("http://localhost:{}", gateway.port());
        let get = format!("curl -s $ANTHROPIC_BASE_URL && ! curl -s localhost:{}", other.port());
        w.sh(&format!("ANTHROPIC_BASE_URL={url} {}", w.run_line("--profile claude-code", &get))).prints("gateway");
        w.sh("mkdir ~/.codex").ok();
        w.write("../.codex/config.toml", format!("[model_providers.own]\nbase_url = '{url}/v1'\nenv_key = 'OWN_KEY'"));
        w.sh(&format!("OWN_KEY=key- {}", w.run_line("--profile codex", &format!("printf $OWN_KEY; curl -s {url}")))).prints("key-gateway");
        assert_eq!(other.connections(), 0);
    }
}
