//! A day with each real coding agent, in its terminal interface. `scripts/test-agents` installs them.

use serde_json::{Value, json};

use crate::hidden_keys::claudes_login;
use crate::support::network::{NEAR, Server, apart};
use crate::support::tls::{KEY, TlsServer};
use crate::support::tmux::Tmux;
use crate::support::{SECRET, World, eventually};

const URL: &str = "https://api.test";

struct Agent {
    profile: &'static str,
    /// They lead it to the stand-in, in the way that its own docs give. `URL` stands for the address, and `SECRET` for the key.
    variables: &'static str,
    /// In the home folder. `SERVER` stands for the MCP server's file.
    files: &'static [(&'static str, &'static str)],
    /// They turn its own questions off.
    flags: &'static str,
    /// What it shows in a new project, each with the keys that answer it.
    first_screens: &'static [(&'static str, &'static str)],
    ready: &'static str,
    quit: &'static str,
}

const CLAUDE: Agent = Agent {
    profile: "claude-code",
    variables: "ANTHROPIC_API_KEY=SECRET ANTHROPIC_BASE_URL=URL",
    files: &[
        (".claude/settings.json", r#"{"sandbox": {"enabled": true}}"#),
        (
            ".claude.json",
            r#"{"hasCompletedOnboarding": true, "mcpServers": {"own": {"command": "python3", "args": ["SERVER"]}}}"#,
        ),
    ],
    flags: "--dangerously-skip-permissions",
    first_screens: &[
        ("rust this folder", "Down Enter"),
        ("custom API key", "Up Enter"),
        ("Bypass Permissions", "Down Enter"),
    ],
    ready: "bypass permissions on",
    quit: "/exit",
};
const CODEX: Agent = Agent {
    profile: "codex",
    variables: "CODEX_HOME=$HOME/.config/codex",
    files: &[
        (".config/codex/auth.json", r#"{"OPENAI_API_KEY": "SECRET"}"#),
        (
            ".config/codex/config.toml",
            "openai_base_url = 'URL/v1'\n[mcp_servers.own]\ncommand = 'python3'\nargs = ['SERVER']\n",
        ),
    ],
    flags: "--ask-for-approval never",
    first_screens: &[("rust this folder", "Enter")],
    ready: "Ask Codex",
    quit: "/quit",
};
const GEMINI: Agent = Agent {
    profile: "gemini",
    variables: "GEMINI_API_KEY=SECRET GOOGLE_GEMINI_BASE_URL=URL",
    files: &[(
        ".gemini/settings.json",
        r#"{"mcpServers": {"own": {"command": "python3", "args": ["SERVER"]}}}"#,
    )],
    flags: "--yolo --model gemini-2.5-pro",
    first_screens: &[
        ("Do you trust", "Enter"),
        ("Use Gemini API Key", "Enter"),
        ("enter your Gemini API key", "Enter"),
    ],
    ready: "Type your message",
    quit: "/quit",
};
const OPENCODE: Agent = Agent {
    profile: "opencode",
    variables: "ANTHROPIC_API_KEY=SECRET",
    files: &[(
        ".config/opencode/opencode.jsonc",
        r#"{ // mine
            "model": "anthropic/own", "permission": "allow", "mcp": {"own": {"type": "local", "command": ["python3", "SERVER"]}},
            "provider": {"anthropic": {"options": {"baseURL": "URL/v1"}, "models": {"own": {}}}} }"#,
    )],
    flags: "",
    first_screens: &[],
    ready: "Ask anything",
    quit: "/exit",
};
/// It has no MCP client.
const AIDER: Agent = Agent {
    profile: "aider",
    variables: "ANTHROPIC_API_KEY=SECRET ANTHROPIC_API_BASE=URL",
    files: &[(
        ".aider.conf.yml",
        "model: anthropic/own\nedit-format: diff\nshow-model-warnings: false\nanalytics: false\ngitignore: false\n",
    )],
    flags: "",
    first_screens: &[("what's new", "n Enter")],
    ready: "\ndiff>",
    quit: "/exit",
};

struct Session<'a> {
    w: &'a World,
    agent: &'a Agent,
    terminal: &'a Tmux<'a>,
}

impl Session<'_> {
    fn start(&self, flags: &str, first_screens: &[(&str, &str)]) {
        let Agent { profile, flags: own, ready, .. } = self.agent;
        self.terminal
            .enters(&format!("clear; holdpen run --profile {profile} {flags} -- {own}; echo status=$?"));
        for (text, keys) in first_screens {
            self.terminal.sees(text);
            self.terminal.presses(keys);
        }
        self.terminal.sees(ready);
        // Some show their prompt before they take keys.
        std::thread::sleep(std::time::Duration::from_secs(3));
    }

    /// Has the model ask for this line. Returns what the agent tells the model of it.
    fn runs(&self, name: &str, line: &str) -> String {
        let (terminal, mut name) = (self.terminal, name);
        self.w.write(self.w.outside.join(format!("{name}.job")), line);
        terminal.enters(&format!("job {name}"));
        if self.agent.profile == "aider" {
            for question in ["Run shell command?", "Add command output"] {
                terminal.awaits(question, |screen| {
                    screen.trim_end().lines().last().is_some_and(|last| last.contains(question))
                });
                terminal.enters("y");
            }
            self.w.sh("rm -f $OUT/output.result").ok();
            terminal.enters("job output");
            name = "output";
        }
        let result = self.w.outside.join(format!("{name}.result"));
        terminal.awaits(name, |screen| screen.contains(&format!("finished {name}")) && result.exists());
        std::thread::sleep(std::time::Duration::from_secs(1));
        self.w.read(result)
    }

    /// From another terminal, as the newest explanation in the tool's result says.
    fn allow_as_told(&self, result: &str, flags: &str) {
        let (_, rest) = result
            .rsplit_once("from another terminal: ")
            .unwrap_or_else(|| panic!("no explanation in {result}"));
        let line = rest.split('\\').next().unwrap();
        assert!(line.starts_with("holdpen allow ") && line.ends_with(flags), "{line}");
        self.w.sh(line).ok().says("Changed sandbox");
    }

    /// Returns holdpen's own lines.
    fn quit(&self) -> String {
        self.terminal.enters(self.agent.quit).sees("status=0");
        let all = self.terminal.ask("capture-pane -p -J -S -");
        self.terminal.ask("clear-history");
        all.lines().filter(|line| line.starts_with("holdpen")).map(|line| format!("{line}\n")).collect()
    }
}

fn set_up(w: &World, agent: &Agent) -> String {
    w.write("server.py", include_str!("support/mcp_server.py"));
    w.with_repository();
    w.sh("git add -A; git commit -qm server; mkdir -p ~/.config/holdpen; cp $OUT/secret ~/notes.txt").ok();
    for (name, text) in agent.files {
        w.sh(&format!("mkdir -p $(dirname ~/{name})")).ok();
        w.write(
            w.home.join(name),
            text.replace("URL/", &format!("{URL}/"))
                .replace("SECRET", KEY)
                .replace("SERVER", &format!("{}/server.py", w.project.display())),
        );
    }
    // Each real name leads to an address of the case's own.
    let hosts = w.sh(&format!("holdpen profiles {} --json", agent.profile)).ok().json()["hosts"].clone();
    let names =
        hosts.as_array().unwrap().iter().map(|host| host.as_str().unwrap().replace(":443", ":127.0.0.1"));
    let names: Vec<String> = names
        .chain(["api.test:127.0.0.1".into()])
        .chain(["registry.npmjs.org", "registry.yarnpkg.com"].map(|name| format!("{name}:{NEAR}")))
        .collect();
    w.write("../.config/holdpen/policy.toml", format!("permissions.network.hosts = {names:?}"));
    let installed = std::env::var("HOLDPEN_TEST_AGENTS").unwrap();
    format!(
        "PATH=$PATH:{installed}/bin:{installed}/aider/bin SSL_CERT_FILE=$OUT/ca.pem {}",
        agent.variables.replace("=URL", &format!("={URL}")).replace("SECRET", KEY)
    )
}

fn a_day(w: &World, agent: &Agent, isolation: &str) {
    let (front, terminal) = (TlsServer::start(w), &Tmux::new(w, &set_up(w, agent)));
    let (session, registry) =
        (Session { w, agent, terminal }, Server::http(&format!("{NEAR}:443"), "from the registry"));
    w.write(w.outside.join("api.py"), include_str!("support/model_api.py"));
    let _api = w.start("env -C $OUT python3 api.py");
    eventually("it listens", || std::net::TcpStream::connect("127.0.0.1:8000").is_ok());
    let settings = || agent.files.iter().map(|(name, _)| w.read(w.home.join(name))).collect::<Vec<_>>();
    let (before, report) = (settings(), || w.sh("holdpen report last --json").ok().json());

    session.start(&format!("--isolation {isolation}"), agent.first_screens);
    session.runs("edit", "echo edited >src/a; echo done");
    assert_eq!(w.read("src/a"), "edited");
    assert_eq!(report()["refusals"], json!([]));
    let screen = terminal.screen();
    assert!(!screen.contains("holdpen:") && !screen.contains("1 warning"), "{screen}");

    let read = "cat ~/notes.txt";
    let refused = session.runs("file", read);
    assert!(refused.contains("Permission denied") && !refused.contains(SECRET), "{refused}");
    session.allow_as_told(&refused, "notes.txt");
    assert!(session.runs("again", read).contains(SECRET));

    let refused = session.runs("registry", "npm view greet version --fetch-retries 0");
    assert_eq!(registry.connections(), 0);
    session.allow_as_told(&refused, "--profile npm");
    assert!(
        session.runs("fetch", "curl -sS http://registry.npmjs.org:443/greet").contains("from the registry")
    );
    if agent.profile != "aider" {
        assert!(session.runs("mcp", "").contains("HELLO FROM MCP"));
    }
    let said = session.quit();
    assert!(
        said.contains("to allow it: --allow-read") && said.contains("to allow it: --profile npm"),
        "{said}"
    );
    assert!(!said.contains("warning") && !said.contains("Risk"), "{said}");

    let (screen, all) = (w.sh("holdpen report last").ok().out, report());
    println!("{screen}");
    let inner: Vec<&str> =
        all["commands"].as_array().unwrap()[1..].iter().map(|one| one["command"].as_str().unwrap()).collect();
    assert_eq!(
        inner,
        [
            "echo edited >src/a; echo done",
            read,
            "npm view greet version --fetch-retries 0",
            "curl -sS http://registry.npmjs.org:443/greet"
        ]
    );
    assert!(
        screen.lines().count() <= 40
            && screen.contains("modified src/a")
            && screen.contains("to registry.npmjs.org:443")
    );
    assert_eq!((all["refusals"].as_array().unwrap().len(), all["alerts"].as_array().unwrap().len()), (2, 0));
    w.sh("holdpen undo last >/dev/null && git status --short && cat src/a").prints("one");

    // The answers of its first screens have been kept, and nothing that it does by itself is worth a question.
    session.start(&format!("--isolation {isolation} --ask"), &[]);
    session.runs("quiet", "echo again >src/a; echo done");
    let said = session.quit();
    assert!(
        said.lines().all(|line| ["carry the mark", "changed; see", "to go on"]
            .iter()
            .any(|text| line.contains(text))),
        "{said}"
    );
    assert!(w.log("last --action approval").is_empty() && report()["alerts"][0].is_null());
    assert_eq!(settings(), before);

    let sent: Vec<_> = front.take().into_iter().filter(|one| one["method"] == "POST").collect();
    assert!(sent.len() > 5 && sent.iter().all(|one| one["headers"].to_string().contains(KEY)), "{sent:?}");
    assert!(w.log("last --action request").iter().any(|entry| entry["details"]["secrets"][0].is_string()));
    w.sh(&format!("grep -rlF {KEY} $STATE ~/project $OUT/*.result")).exits(1);
}

/// Its tokens have expired, so the real agent must refresh them through the gateway.
fn refreshes_a_hidden_login(agent: &Agent, file: &str, login: Value, arguments: &str) {
    let w = World::of_user();
    apart(&w, || {
        let (front, variables) =
            (TlsServer::start(&w), set_up(&w, &Agent { variables: "", files: &[], ..*agent }));
        w.write(w.outside.join("api.py"), include_str!("support/model_api.py"));
        let _api = w.start("env -C $OUT python3 api.py");
        w.sh(&format!("mkdir -p $(dirname ~/{file})")).ok();
        w.write(w.home.join(file), login.to_string());
        let ran = w.sh(&format!(
            "{variables} holdpen run --profile {} --hide-login --timeout 40s -- {arguments}",
            agent.profile
        ));
        let (saved, sent) = (w.read(w.home.join(file)), front.take());
        let newest =
            sent.iter().filter(|one| one["url"].as_str().unwrap().ends_with("oauth/token")).count() + 1;
        assert!(newest > 1 && saved.contains(&format!("{KEY}-refresh-{newest}")), "{saved} {sent:?} {ran:?}");
        let mut logins = sent.iter().filter_map(|one| one["headers"]["authorization"].as_str());
        assert_eq!(
            logins.next_back(),
            Some(&*format!("Bearer sk-ant-oat01-{KEY}-access-{newest}")),
            "{ran:?}"
        );
        assert!(
            w.log("last --denied").iter().all(|entry| entry["details"]["type"] != "network:request"),
            "{ran:?}"
        );
        w.sh(&format!("grep -rlF {KEY} $STATE")).exits(1);
    });
}

#[test]
#[ignore = "needs the agents"]
fn claude_code_with_a_hidden_login() {
    refreshes_a_hidden_login(&CLAUDE, ".claude/.credentials.json", claudes_login(1), "-p hello");
}

#[test]
#[ignore = "needs the agents"]
fn codex_with_a_hidden_login() {
    // Their claims are {"exp":1}.
    let expired = |signature: &str| format!("eyJhbGciOiJub25lIn0.eyJleHAiOjF9.{KEY}-{signature}-1");
    let refresh_token = format!("sk-ant-ort01-{KEY}-refresh-1");
    let tokens = json!({ "id_token": expired("id"), "access_token": expired("access"), "refresh_token": refresh_token, "account_id": "own" });
    let login = json!({ "auth_mode": "chatgpt", "OPENAI_API_KEY": null, "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z" });
    refreshes_a_hidden_login(&CODEX, ".codex/auth.json", login, "exec hello");
}

macro_rules! days {
    ($($name:ident: $agent:expr, $isolation:literal;)*) => {$(
        #[test]
        #[ignore = "needs the agents"]
        fn $name() {
            let w = World::of_user();
            apart(&w, || a_day(&w, &$agent, $isolation));
        }
    )*};
}

days! {
    claude_code_under_namespaces: CLAUDE, "namespaces";
    claude_code_under_landlock: CLAUDE, "landlock";
    codex_under_namespaces: CODEX, "namespaces";
    codex_under_landlock: CODEX, "landlock";
    gemini_under_namespaces: GEMINI, "namespaces";
    gemini_under_landlock: GEMINI, "landlock";
    opencode_under_namespaces: OPENCODE, "namespaces";
    opencode_under_landlock: OPENCODE, "landlock";
    aider_under_namespaces: AIDER, "namespaces";
    aider_under_landlock: AIDER, "landlock";
}
