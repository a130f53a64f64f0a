//! Holds this version to what `tests/releases` keeps of each release: its state folder, its flags, the shapes of its
//! `--json`, and its RPC schema. A later version may only add to them.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::support::World;

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases");
/// A state folder names its own place, so it is made and opened at one that every machine has.
const AT_THE_FIXED_PLACE: &str = "export HOLDPEN_HOME=/mnt/state HOME=/mnt/home; cd /mnt/project";

const USE: &str = "holdpen create kept --memory 300 --allowed-hosts api.test --deny '**/*.key' --env TOKEN=dummy-value --ask=file:delete --ask-timeout 1ms
    holdpen exec kept 'echo work >note; echo own >~/own; touch spare'
    holdpen exec kept 'rm spare; cat /mnt/project/file' || true
    holdpen wait kept $(holdpen exec kept --detach 'echo detached')
    holdpen create gone; holdpen destroy gone
    holdpen run --snapshot -- sh -c 'echo after >file'; holdpen stop kept";

/// Each prints one JSON value. They run in this order, after `USE`.
const PRINTERS: [&str; 28] = [
    "diff last",
    "undo last",
    "run -- cat /mnt/state/audit.key",
    "create new --publish 0:8000",
    "list",
    "info kept",
    "exec new -- true",
    "exec new --detach -- true",
    "wait new 2",
    "ps kept",
    "logs kept 3",
    "allow new --allow-read /mnt/project",
    "revoke new --allow-read /mnt/project",
    "quota new",
    "why new file:read /mnt/project/file",
    "pending",
    "monitor kept",
    "audit kept",
    "audit verify",
    "audit key",
    "snapshot new",
    "profiles",
    "stop new",
    "destroy new",
    "status",
    "db init",
    "cleanup",
    "info absent",
];

fn at_the_fixed_place(w: &World, script: &str) -> crate::support::Ran {
    w.with_mounts("mount --bind $OUT /mnt", &format!("{AT_THE_FIXED_PLACE}; set -e; {script}")).ok()
}

fn use_afresh(w: &World) {
    w.sh("mkdir $OUT/project $OUT/home && echo before >$OUT/project/file").ok();
    at_the_fixed_place(w, USE);
}

/// Each path within a value, with its type. A null says nothing of either.
fn shape(value: &Value, path: &str, found: &mut Map<String, Value>) {
    let kind = match value {
        Value::Null => return,
        Value::Object(fields) => {
            fields.iter().for_each(|(key, inner)| shape(inner, &format!("{path}.{key}"), found));
            return;
        }
        Value::Array(items) => {
            items.iter().for_each(|inner| shape(inner, &format!("{path}[]"), found));
            "array"
        }
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    // Whether these have entries depends on the machine.
    if !["guardrails[]", "warnings[]"].iter().any(|ending| path.ends_with(ending)) {
        found.insert(path.into(), kind.into());
    }
}

fn flags(w: &World, command: &str, found: &mut Map<String, Value>) {
    let help = w.sh(&format!("holdpen {command} -h")).ok().out;
    let starts = help
        .lines()
        .filter(|line| line.trim_start().starts_with('-'))
        .filter_map(|line| line.trim_start().split("  ").next());
    let names = starts.flat_map(|start| start.split([' ', ',', '[']).filter(|word| word.starts_with('-')));
    found.insert(command.trim().into(), names.collect::<Vec<_>>().join(" ").into());
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for name in listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help") {
        flags(w, &format!("{command} {name}"), found);
    }
}

fn interface(w: &World) -> [(&'static str, Value); 3] {
    let (mut shapes, mut commands) = (Map::new(), Map::new());
    for line in PRINTERS {
        shape(
            &at_the_fixed_place(w, &format!("holdpen --json {line} || true")).json(),
            &format!("{line}: "),
            &mut shapes,
        );
    }
    flags(w, "", &mut commands);
    [
        ("shapes.json", shapes.into()),
        ("flags.json", commands.into()),
        ("schema.json", w.sh("holdpen serve --schema").ok().json()),
    ]
}

/// A method's params or result may get a type of its own, whose name is no part of a call.
fn with_types_in_place(mut schema: Value) -> Value {
    let whole = schema.clone();
    for method in
        schema.get_mut("methods").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut)
    {
        for part in ["params", "result"] {
            if let Some(name) = method[part]["$ref"].as_str() {
                method[part] = whole.pointer(&name[1..]).unwrap().clone();
            }
        }
    }
    schema
}

/// The first place at which `new` has lost something of `old`.
fn loss(old: &Value, new: &Value, path: &str) -> Option<String> {
    let none = json!([]);
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            // A caller must not have to send more than before.
            let [before, now] = [old, new].map(|one| one.get("required").unwrap_or(&none));
            let is_params = path.contains("/params");
            let mut kept = old.iter().filter(|(key, value)| {
                !(*key == "description" && value.is_string() || *key == "required" && is_params)
            });
            let demands = is_params.then(|| loss(now, before, &format!("{path}/required"))).flatten();
            demands.or_else(|| {
                kept.find_map(|(key, value)| {
                    loss(value, new.get(key).unwrap_or(&Value::Null), &format!("{path}/{key}"))
                })
            })
        }
        (Value::Array(old), Value::Array(new)) => old
            .iter()
            .find(|one| new.iter().all(|other| loss(one, other, path).is_some()))
            .map(|one| format!("{path}: {one}")),
        (Value::String(old), Value::String(new)) if path.starts_with("flags") => old
            .split(' ')
            .find(|flag| new.split(' ').all(|other| other != *flag))
            .map(|flag| format!("{path} {flag}")),
        _ => (old != new).then(|| path.into()),
    }
}

fn releases() -> Vec<PathBuf> {
    let all: Vec<PathBuf> = std::fs::read_dir(RELEASES).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!all.is_empty());
    all
}

#[test]
fn a_loss_is_told_from_an_addition() {
    let old = json!({ "params": { "required": ["a"], "properties": { "a": { "enum": [1] } } } });
    let lacks = |new: Value| loss(&old, &json!({ "params": new }), "").is_some();
    assert!(!lacks(json!({ "properties": { "a": { "enum": [2, 1] }, "b": {} } })));
    assert!(lacks(json!({ "required": ["a", "b"], "properties": { "a": { "enum": [1] } } })));
    assert!(lacks(json!({ "properties": { "a": { "enum": [2] } } })) && lacks(json!({ "properties": {} })));
}

#[test]
fn no_flag_field_or_method_of_a_release_is_lost() {
    let w = World::of_root();
    use_afresh(&w);
    for (name, now) in interface(&w) {
        for release in releases() {
            let kept: Value = serde_json::from_slice(&std::fs::read(release.join(name)).unwrap()).unwrap();
            let [kept, now] = [kept, now.clone()].map(with_types_in_place);
            assert_eq!(loss(&kept, &now, name), None, "{}", release.display());
        }
    }
}

cases! {
    fn the_state_folder_of_each_release_opens_whole(w) {
        for release in releases() {
            w.as_tester(&format!("cd $OUT && rm -rf ./* && tar -xf {}/state.tar.gz && chown -hR {1}:{1} .", release.display(), w.user)).ok();
            let sh = |script: &str| at_the_fixed_place(w, script);
            sh("holdpen audit verify; holdpen list").says("kept").says("gone");
            sh("holdpen logs kept 3; holdpen audit kept --denied").says("detached").says("spare");
            let kept = sh("holdpen info kept --json").json();
            assert_eq!((&kept["quota"]["memory"], &kept["permissions"]["network"]["allowed"][0]), (&json!(300 << 20), &json!("api.test")));
            sh("holdpen diff last").says("-before\n+after");
            sh("holdpen undo last >/dev/null; cat file").prints("before");
            sh("holdpen exec kept 'cat note ~/own; echo $TOKEN; ! touch a.key'; holdpen stop kept; holdpen audit verify").says("work\nown\ndummy-value\n");
            assert!(sh("sqlite3 $HOLDPEN_HOME/holdpen.db .dump").out.contains(r#""chosenIsolation":"namespaces""#));
        }
    }
}

#[test]
#[ignore = "writes a new release's files; run it by name"]
fn keep_this_release() {
    let (w, folder) = (World::of_root(), Path::new(RELEASES).join(env!("CARGO_PKG_VERSION")));
    std::fs::create_dir(&folder).expect("a release is kept only once");
    use_afresh(&w);
    w.as_tester(&format!("tar -czf {}/state.tar.gz -C $OUT state project home", folder.display())).ok();
    for (name, value) in interface(&w) {
        std::fs::write(folder.join(name), format!("{value:#}\n")).unwrap();
    }
}
