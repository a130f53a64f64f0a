//! The SDKs' own tests, with this binary. `scripts/test` installs what they need.

use crate::support::World;
use crate::support::registries::exports;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// An ordinary user may not be able to reach the repository.
pub fn bring(w: &World, path: &str) {
    w.as_tester(&format!("cp -al {REPOSITORY}/{path} . 2>/dev/null || cp -a {REPOSITORY}/{path} .")).ok();
}

pub fn typescript(w: &World, file: &str) {
    bring(w, "sdk");
    w.sh(&format!("{} node sdk/typescript/test/{file}.test.js", exports(w)))
        .ok()
        .says("# fail 0")
        .lacks("# pass 0");
}

fn python(w: &World, settings: &str, modules: &str) {
    bring(w, "sdk");
    bring(w, "target/python-tools/lib/*/site-packages/websockets");
    let modules = format!("tests.{}", modules.replace(' ', " tests."));
    w.sh(&format!("{settings} export PYTHONPATH=$PWD; cd sdk/python && python3 -B -m unittest {modules}"))
        .ok()
        .lacks("Ran 0");
}

/// The conformance suite has each user under each isolation.
fn one_isolation(w: &World) -> &'static str {
    if w.user == 0 { "export ISOLATION=namespaces;" } else { "export ISOLATION=landlock;" }
}

cases! {
    fn typescript_passes_the_shared_suite(w) {
        typescript(w, "suite");
    }

    fn typescript_streams_approves_and_cleans_up(w) {
        typescript(w, "sandbox");
    }

    fn the_replaced_channels_work_as_written(w) {
        typescript(w, "channels");
    }

    fn the_official_mcp_client_calls_the_tools(w) {
        typescript(w, "mcp");
    }

    fn typescript_has_processes_files_and_the_rest(w) {
        typescript(w, "handles");
    }

    fn python_passes_the_shared_suite_and_its_own(w) {
        python(w, "", "test_suite test_sandbox");
    }

    fn python_has_processes_files_and_the_rest(w) {
        python(w, one_isolation(w), "test_processes test_files test_management");
    }

    fn owners_are_kept_apart(w) {
        w.with_certificates();
        python(w, one_isolation(w), "test_owners");
    }
}

/// The examples name no isolation, so their server is given one.
fn with_examples(w: &World, settings: &str) -> String {
    bring(w, "sdk");
    bring(w, "examples");
    w.write("serve", "#!/bin/sh\nexec holdpen \"$@\" --isolation $ISOLATION");
    format!("{settings} chmod +x serve; export HOLDPEN_BIN=$PWD/serve;")
}

fn under_each_isolation(case: impl Fn(&World, &str)) {
    for (w, isolation) in [(World::of_user(), "landlock"), (World::of_root(), "namespaces")] {
        case(&w, &format!("{} export ISOLATION={isolation};", exports(&w)));
    }
}

#[test]
#[ignore = "installs packages"]
fn cells_run_in_a_jupyter_kernel() {
    under_each_isolation(|w, settings| python(w, settings, "test_cells"));
}

#[test]
#[ignore = "installs packages"]
fn the_assistant_example_runs() {
    under_each_isolation(|w, settings| {
        let settings = with_examples(w, settings);
        w.sh(&format!("{settings} PYTHONPATH=sdk/python python3 -B examples/assistant.py"))
            .ok()
            .says("total: 60")
            .says("cancelled")
            .says("after reconnecting: 3 rows");
        w.sh("head -c4 chart.png | tail -c3").prints("PNG");
    });
}

#[test]
#[ignore = "installs packages"]
fn the_builder_example_runs() {
    under_each_isolation(|w, settings| {
        let settings = with_examples(w, settings);
        w.sh(&format!("{settings} mkdir node_modules && ln -s ../sdk/typescript node_modules/holdpen && node examples/dist/builder.js"))
            .ok()
            .says("preview: First")
            .says("watched: message.js")
            .says("terminal: 30 100")
            .says("rolled back: First")
            .says("builds: false,true")
            .says("applied: Fixed");
    });
}
