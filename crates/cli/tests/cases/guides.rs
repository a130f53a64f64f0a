//! Each guide's commands, run as they are written.

use crate::profiles::with_stand_in_agent;
use crate::sdks::bring;
use crate::support::{Ran, World};

fn blocks<'a>(guide: &'a str, language: &str) -> Vec<&'a str> {
    guide
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

fn follow(w: &World, first: &str, guide: &str) -> Ran {
    w.sh(&format!("set -e; {first}\n{}", blocks(guide, "sh").concat())).ok()
}

network_cases! {
    fn an_agent_on_a_laptop(w) {
        w.with_repository();
        w.write("job", "date +edited-%N | tee src/a >README.md");
        follow(w, &format!("mkdir ~/shared-lib; {}", with_stand_in_agent(w)), include_str!("../../../../docs/guides/laptop.md")).says("+edited").says("modified README.md");
        assert_eq!(w.sh("holdpen info last --json").json()["settings"]["profiles"], serde_json::json!(["claude-code", "npm"]));
    }

    fn a_job_in_ci(w) {
        w.with_npm_project();
        w.sh("npm install --offline --no-audit ./greet-1.0.0.tgz && mkdir ci && printf 'audit=false\\nupdate-notifier=false\\n' >.npmrc").ok();
        follow(w, "", include_str!("../../../../docs/guides/ci.md")).says("hello").says("OK: ");
        assert_eq!(w.sh("cat report.json").json()["exitCode"], 0);
    }

    fn an_app_that_embeds_agents(w) {
        let guide = include_str!("../../../../docs/guides/app.md");
        bring(w, "sdk");
        w.write("app.py", blocks(guide, "python").concat());
        follow(w, "export PYTHONPATH=sdk/python PYTHONDONTWRITEBYTECODE=1", guide).prints("6\n['added result.txt']\n['result.txt']");
    }

    fn moving_from_each_replaced_interface(w) {
        let guide = include_str!("../../../../docs/guides/moving.md");
        bring(w, "sdk");
        w.sh("mkdir node_modules && ln -s ../sdk/typescript node_modules/holdpen").ok();
        w.write("../.srt-settings.json", r#"{"filesystem": {"allowWrite": ["."]}}"#);
        follow(w, "", guide).says("from-the-sandbox").says("imported");
        let electron = "const handlers = new Map(), ipcMain = { handle: (name, handler) => handlers.set(name, handler) };";
        let page = "console.log((await handlers.get('sandbox:status')({ sender: { send() {} } })).available); await client.close();";
        w.write("main.mjs", format!("{electron}\n{}{page}", blocks(guide, "js").concat()));
        w.sh("node main.mjs").prints("true");
    }
}
