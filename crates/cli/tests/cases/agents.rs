//! The real coding agents under their profiles. `scripts/test-agents` installs them.

use crate::support::network::{API, apart};
use crate::support::{Ran, SECRET, World, eventually, quoted};

const URL: &str = "http://api.test:8000";

/// Runs the agent against the stand-in, which tells it to run `job`. Each host of its profile leads to loopback.
fn ask(w: &World, profile: &str, variables: &str, line: &str, job: &str) -> Ran {
    w.with_repository();
    w.write(w.outside.join("api.py"), include_str!("support/model_api.py"));
    let _api = w.start(&format!("env -C $OUT python3 api.py {}", quoted(job)));
    eventually("it listens", || std::net::TcpStream::connect("127.0.0.1:8000").is_ok());
    let hosts = w.sh(&format!("holdpen profiles {profile} --json")).ok().json()["hosts"].clone();
    let nowhere = hosts
        .as_array()
        .unwrap()
        .iter()
        .map(|host| format!(" --add-host {}", host.as_str().unwrap().replace(":443", ":127.0.0.1")));
    let (installed, nowhere) = (std::env::var("HOLDPEN_TEST_AGENTS").unwrap(), nowhere.collect::<String>());
    let keys = "ANTHROPIC_API_KEY=dummy-key CODEX_API_KEY=dummy-key GEMINI_API_KEY=dummy-key";
    let ran = w.sh(&format!("PATH=$PATH:{installed}/bin:{installed}/aider/bin {keys} holdpen run --profile {profile} {API}{nowhere} {variables} -- {line}"));
    assert!(w.has(w.outside.join("requests")), "it never called its API: {ran:?}");
    // An agent's own start must alarm nobody.
    if job.contains(".ssh") { ran.says("credential-access") } else { ran.lacks("Risk score") }
}

fn as_user(case: impl FnOnce(&World) + Send) {
    let w = World::of_user();
    apart(&w, || case(&w));
}

#[test]
#[ignore = "needs the agents"]
fn claude_code_edits_a_file_fails_to_read_a_key_and_is_undone() {
    as_user(|w| {
        w.sh("mkdir ~/.ssh ~/.claude && cp $OUT/secret ~/.ssh/id_test && echo {} | tee ~/.claude.json >~/.claude/.credentials.json").ok();
        let job = format!("echo edited >src/a; cat {}/.ssh/id_test", w.home.display());
        let line = "claude --dangerously-skip-permissions -p 'do it'";
        ask(w, "claude-code", &format!("--env ANTHROPIC_BASE_URL={URL}"), line, &job)
            .ok()
            .says("No such file")
            .lacks(SECRET);
        assert_eq!(w.read("src/a"), "edited");
        assert!(w.targets("last --denied").iter().any(|target| target.ends_with(".ssh/id_test")));
        w.sh("holdpen diff last").ok().says("-one\n+edited");
        w.sh("holdpen undo last >/dev/null && git status --short && cat src/a").prints("one");
    });
}

#[test]
#[ignore = "needs the agents"]
fn codex_starts_and_calls_its_api() {
    let provider =
        format!("model_providers.own={{name=\"own\",base_url=\"{URL}\",env_key=\"CODEX_API_KEY\"}}");
    as_user(|w| {
        drop(
            ask(
                w,
                "codex",
                "",
                &format!(
                    "codex exec --sandbox danger-full-access -c model_provider=own -c '{provider}' hello"
                ),
                "",
            )
            .says("400"),
        )
    });
}

#[test]
#[ignore = "needs the agents"]
fn gemini_starts_and_calls_its_api() {
    as_user(|w| {
        w.sh(r#"mkdir ~/.gemini && echo '{"security":{"auth":{"selectedType":"gemini-api-key"}}}' >~/.gemini/settings.json"#).ok();
        ask(
            w,
            "gemini",
            "--allowed-hosts localhost:8000 --env GOOGLE_GEMINI_BASE_URL=http://localhost:8000",
            "gemini --skip-trust -p hello",
            "",
        )
        .says("400");
    });
}

#[test]
#[ignore = "needs the agents"]
fn opencode_starts_and_gets_an_answer() {
    as_user(|w| {
        w.sh("mkdir -p ~/.config/opencode").ok();
        w.write("../.config/opencode/opencode.json", format!(r#"{{"provider":{{"anthropic":{{"options":{{"baseURL":"{URL}/v1"}},"models":{{"own":{{}}}}}}}}}}"#));
        ask(w, "opencode", "", "opencode run --model anthropic/own hello", "").ok().says("stand-in");
    });
}

#[test]
#[ignore = "needs the agents"]
fn aider_starts_and_gets_an_answer() {
    let line = "aider --model anthropic/own --yes-always --no-analytics --no-show-model-warnings --no-show-release-notes --map-tokens 0 --message hello";
    as_user(|w| {
        drop(ask(w, "aider", &format!("--env ANTHROPIC_API_BASE={URL}"), line, "").ok().says("stand-in"))
    });
}
