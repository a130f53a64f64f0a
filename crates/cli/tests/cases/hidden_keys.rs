//! The keys and logins that agents' profiles keep outside. `agents.rs` has the real agents.

use serde_json::{Value, json};

use crate::support::tls::{KEY, TlsServer};
use crate::support::{ISOLATIONS, World, python};

const CLAUDE: &str = "--profile claude-code --no-snapshot";
const LOGIN: &str = "../.claude/.credentials.json";

/// The first tokens of the stand-in. `expires` is in milliseconds.
pub fn claudes_login(expires: u64) -> Value {
    json!({ "claudeAiOauth": {
        "accessToken": format!("sk-ant-oat01-{KEY}-access-1"),
        "refreshToken": format!("sk-ant-ort01-{KEY}-refresh-1"),
        "expiresAt": expires,
        "scopes": ["user:inference", "user:profile"],
        "subscriptionType": "max",
    } })
}

fn with_login(w: &World) {
    w.sh("mkdir -p ~/.claude").ok();
    w.write(LOGIN, claudes_login(1).to_string());
    w.write("agent.py", r#"
import json, os, sys, urllib.request as web
file = os.path.expanduser("~/.claude/.credentials.json")
login = json.load(open(file))["claudeAiOauth"]
if sys.argv[1:]:
    asked = {"grant_type": "refresh_token", "refresh_token": login["refreshToken"], **json.loads(sys.argv[1])}
    new = json.load(web.urlopen("https://platform.claude.com/v1/oauth/token", json.dumps(asked).encode()))
    login.update(accessToken=new["access_token"], refreshToken=new["refresh_token"])
    json.dump({"claudeAiOauth": login}, open(file, "w"))
print(login)
print(web.urlopen(web.Request("https://api.anthropic.com/whoami", headers={"Authorization": "Bearer " + login["accessToken"]})).read().decode())
"#);
}

fn saved(w: &World) -> Value {
    serde_json::from_str::<Value>(&w.read(LOGIN)).unwrap()["claudeAiOauth"].clone()
}

network_cases! {
    fn a_profiles_key_is_hidden_in_variables_and_in_settings(w) {
        let server = TlsServer::start(w);
        let with_key = |flags: &str, script: &str| server.sh(&format!("ANTHROPIC_API_KEY=$KEY {}", w.run_line(&format!("{} {flags}", TlsServer::names()), script)));
        let send = "curl -fsS -H \"x-api-key: $ANTHROPIC_API_KEY\" https://api.anthropic.com/; env";
        w.write("../.claude.json", json!({ "customApiKeyResponses": { "approved": [&KEY[KEY.len() - 20..]] } }).to_string());
        for profile in ["claude-code", "aider", "opencode"] {
            with_key(&format!("--profile {profile}"), send).ok().lacks(KEY).lacks("warning");
            assert_eq!(server.take_headers("x-api-key"), [KEY]);
        }
        with_key(CLAUDE, "grep -c $(printf %s $ANTHROPIC_API_KEY | tail -c 20) ~/.claude.json").prints("1");
        with_key(CLAUDE, "curl -fsS -H 'x-api-key: sk-ant-stranger' https://api.anthropic.com/v1/files").exits(22).says("not the user's");
        with_key(&format!("{CLAUDE} --env ANTHROPIC_API_KEY"), send).ok().says(KEY);
        server.take();

        w.sh("mkdir -p ~/.codex ~/.claude").ok();
        w.write("../.codex/auth.json", json!({ "OPENAI_API_KEY": KEY }).to_string());
        w.write("../.claude/settings.json", json!({ "env": { "ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_BASE_URL": "https://api.test" } }).to_string());
        for (profile, file, host) in [("codex", ".codex/auth.json", "api.openai.com"), ("claude-code", ".claude/settings.json", "api.test")] {
            for isolation in ISOLATIONS {
                let script = format!("cat ~/{file}; curl -fsS -H \"Authorization: Bearer $(grep -o 'sk-[[:alnum:]]*' ~/{file})\" https://{host}/; ! grep -s . {}/{file} | grep RealVal", w.home.display());
                server.run(&format!("--profile {profile} {isolation}"), &script).ok().lacks(KEY);
                assert_eq!(server.take_headers("authorization"), [format!("Bearer {KEY}")]);
            }
        }
        assert!(w.read("../.codex/auth.json").contains(KEY));
    }

    fn a_key_that_cannot_be_hidden_works_and_is_told_of(w) {
        let server = TlsServer::start(w);
        let run = |variables: &str| server.sh(&format!("ANTHROPIC_API_KEY=$KEY {variables} {}", w.run_line(CLAUDE, "echo $ANTHROPIC_API_KEY")));
        run("ANTHROPIC_BASE_URL=http://localhost:4000").ok().says(KEY).says("localhost:4000 has no TLS");
        with_login(w);
        run("").ok().lacks(KEY).says("add --hide-login");
        server.sh(&format!("ANTHROPIC_API_KEY=another-dummy-key {}", w.run_line(&format!("{CLAUDE} {}", TlsServer::names()), "python3 agent.py {}"))).ok().says("own");
    }

    fn a_hidden_login_is_refreshed_inside_and_still_works_outside(w) {
        let server = TlsServer::start(w);
        with_login(w);
        for (number, isolation) in (2..).zip(ISOLATIONS) {
            server.run(&format!("{CLAUDE} {isolation} --hide-login"), "python3 agent.py && python3 agent.py {} && python3 agent.py").ok().says("own").lacks(KEY);
            assert_eq!(saved(w)["refreshToken"], format!("sk-ant-ort01-{KEY}-refresh-{number}"));
            assert!(saved(w)["expiresAt"].as_u64().unwrap() > 1 << 40 && saved(w)["subscriptionType"] == "max");
        }
        w.sh(&format!("grep -rlF {KEY} $STATE")).exits(1);
        let hidden = w.run_line(&format!("{CLAUDE} {} --hide-login", TlsServer::names()), "touch ready; until [ -e go ]; do sleep 0.05; done; python3 agent.py && python3 agent.py '{\"delay\": 300}'");
        let both = [0; 2].map(|_| w.start(&server.line(&hidden)));
        w.wait_for("ready");
        // It refreshes with the real tokens, as the agent on the host does.
        server.run(CLAUDE, "python3 agent.py {} && touch go").ok().says(KEY);
        for ran in both.map(|run| run.finish()) {
            // One may ask who it is while the other's refresh is under way.
            assert!(ran.status == 0 || ran.err.contains("401"), "{ran:?}");
        }
        server.run(CLAUDE, "python3 agent.py {}").ok().says("own");
    }

    fn no_command_can_spoil_or_replace_a_hidden_login(w) {
        let server = TlsServer::start(w);
        with_login(w);
        let flags = format!("{CLAUDE} --hide-login");
        for change in [r#"{"refresh_token": "a strangers"}"#, r#"{"grant_type": "authorization_code"}"#] {
            server.run(&flags, &format!("python3 agent.py '{change}'")).fails().says("log in outside");
        }
        server.run(&flags, "curl -f -d '' https://api.anthropic.com/api/oauth/claude_cli/create_api_key").exits(22);
        server.run(&flags, "echo {} >~/.claude/.credentials.json; rm ~/.claude/.credentials.json").ok();
        assert_eq!((server.take().len(), saved(w)), (0, claudes_login(1)["claudeAiOauth"].clone()));
        // It is killed after the old token is spent, and before the new one has come.
        let killed = python("import subprocess, time\nagent = subprocess.Popen(['python3', 'agent.py', '{\"delay\": 4000}'])\nwhile not __import__('os').path.exists('sent'): time.sleep(0.02)\nagent.kill()");
        let run = w.start(&server.line(&w.run_line(&format!("{flags} {}", TlsServer::names()), &killed)));
        crate::support::eventually("it is sent", || w.read(w.outside.join("seen")).contains("token"));
        w.write("sent", "");
        run.finish().ok();
        server.run(CLAUDE, "python3 agent.py {}").ok().says("own");
    }
}
