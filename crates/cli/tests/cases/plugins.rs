//! E2B's API, the frameworks' adapters and the GitHub Action. `scripts/test-plugins` installs what most of them need.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::sdks::bring;
use crate::support::network::apart;
use crate::support::{SECRET, World};

/// `$TOOLS` in the line is where the outside tools lie.
fn passes(line: &str, last_words: &str) {
    let tools = std::env::var("HOLDPEN_TEST_TOOLS").unwrap();
    for (w, isolation) in [(World::of_user(), "landlock"), (World::of_root(), "namespaces")] {
        bring(&w, "tests/plugins");
        // No framework can call home from there.
        apart(&w, || {
            w.sh(&format!("export TOOLS={tools} ISOLATION={isolation} PYTHONDONTWRITEBYTECODE=1; ln -s $TOOLS/node-plugins/lib/node_modules; cd plugins; {line}"))
            .ok()
            .says(last_words);
        });
    }
}

#[test]
#[ignore = "needs outside tools"]
fn e2b_in_python() {
    passes("$TOOLS/e2b/bin/python -m unittest test_e2b", "Ran 26 tests");
}

#[test]
#[ignore = "needs outside tools"]
fn e2b_in_an_older_python_sdk() {
    passes("$TOOLS/e2b-older/bin/python -m unittest test_e2b", "Ran 26 tests");
}

#[test]
#[ignore = "needs outside tools"]
fn e2b_in_javascript() {
    passes("node e2b.test.mjs", "# pass 7");
}

#[test]
#[ignore = "needs outside tools"]
fn frameworks_in_python() {
    passes("$TOOLS/frameworks/bin/pytest -q --basetemp ../tmp test_frameworks.py", "135 passed, 7 xfailed");
}

#[test]
#[ignore = "needs outside tools"]
fn frameworks_in_javascript() {
    passes("node ai.test.mjs", "# pass 2");
}

cases! {
    fn e2bs_api_needs_its_key_and_survives_bad_requests(w) {
        w.sh("holdpen serve --e2b 0.0.0.0:0").exits(1).says("loopback only");
        let mut server = w.command("holdpen").args(["serve", "--e2b", "--stdio"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(server.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        let curl = |words: &str| w.sh(&format!("{}; curl -s --noproxy '*' -w ' %{{http_code}}' {words}", &line[line.find("export").unwrap()..])).ok();
        curl("$E2B_API_URL/sandboxes -d {}").says(" 401");
        w.sh("holdpen list").lacks("e2b-");
        let create = |body: &str| curl(&format!("-H \"X-API-Key: $E2B_API_KEY\" $E2B_API_URL/sandboxes {body}"));
        w.sh("head -c 9M /dev/zero >large").ok();
        create("--data-binary @large").says("longer than 8 MiB");
        create(r#"-d '{"timeout": -1}'"#).says("timeout").says(" 400");
        create(r#"-d '{"memoryMB": 18446744073709551615}'"#).says("--memory").says(" 400");
        let made: serde_json::Value = serde_json::from_str(create("-d {}").says(" 201").out.trim_end_matches(" 201")).unwrap();
        let inside = |token: &serde_json::Value, rest: &str| curl(&format!("-H E2b-Sandbox-Id:{} -H X-Access-Token:{token} $E2B_SANDBOX_URL/{rest}", made["sandboxID"]));
        let token = &made["envdAccessToken"];
        inside(&"wrong".into(), "files?path=a -d text").says(" 401");
        inside(token, "files?path=a").says(" 404");
        inside(token, "files?path=a -d text").says(" 200");
        inside(token, "files?path=a -H Content-Encoding:gzip -d broken").says(" 400");
        inside(token, "files?path=/home/user/a").prints("text 200");
        inside(token, "files?path=$OUT/secret").says(" 403").lacks(SECRET);
        inside(token, "process.Process/Start -H Content-Type:application/connect+json -d xxxxxx -o -").says("longer than 8 MiB");
        server.stdin.take();
        assert!(server.wait().unwrap().success());
    }

    fn the_action_runs_a_command_and_writes_its_report(w) {
        bring(w, "packaging/action");
        w.write("policy.toml", "permissions.env = ['A=from the policy']");
        let step = |inputs: &str| {
            let runner = "RUNNER_TEMP=$OUT GITHUB_PATH=$OUT/path GITHUB_OUTPUT=$OUT/output GITHUB_STEP_SUMMARY=$OUT/summary";
            w.sh(&format!("{runner} INPUT_BINARY=$(command -v holdpen) {inputs} action/run"))
        };
        step(r#"INPUT_POLICY=policy.toml INPUT_FLAGS="--env 'B=two words' --env C=\$(touch\ ran)" INPUT_RUN="echo \$A, \$B >made; cat $OUT/secret; touch later""#)
            .exits(1)
            .says("::stop-commands::")
            .lacks(SECRET);
        assert_eq!((&*w.read("made"), w.has("later"), w.has("ran")), ("from the policy, two words", false, false));
        let summary = w.sh("cat $OUT/summary").says("made").says("secret").out;
        assert_eq!(w.sh("cat $(sed s/report=// $OUT/output)").json()["refusals"].as_array().unwrap().len(), 1);
        step("INPUT_POLICY=absent INPUT_RUN=true").exits(125).says("absent");
        assert_eq!(w.sh("cat $OUT/summary").out, summary);
        step("INPUT_RUN=true").ok();
    }
}
