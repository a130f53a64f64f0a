//! Pods and claims, on a real kubelet. `scripts/test-kubernetes` runs these, and the conformance suite.

use serde_json::{Value, json};

use crate::support::rpc::{Rpc, request};
use crate::support::{SECRET, World, eventually, quoted};

const ADMIN: &str = "kubectl --kubeconfig $ADMIN_KUBECONFIG";
const PLAIN: &str = "holdpen-plain create box --backend kubernetes --pod-user 4242";
/// Prints the class of a new volume.
const VOLUME: &str = "$(folder=$(mktemp -d $OUT/XXXXXX) && chmod 777 $folder && provision $folder)";

/// The kinds of what this state folder has in the cluster.
fn objects(w: &World) -> Vec<String> {
    let listed = w.sh(&format!("{ADMIN} get pods,pvc --output name --selector holdpen/state=$(cat $STATE/clusters/id || echo none)")).ok();
    listed.out.lines().map(|line| line.split('/').next().unwrap().replace("persistentvolume", "")).collect()
}

fn pod(w: &World) -> String {
    w.sh("holdpen info box --json").ok().json()["podName"].as_str().unwrap().to_owned()
}

fn left_nothing(w: &World) {
    assert_eq!(objects(w), [""; 0]);
    w.sh("find $STATE/sandboxes $STATE/making -mindepth 1 2>/dev/null; holdpen list --json").prints("[]");
}

cases! {
    #[ignore = "needs a cluster"]
    fn the_pod_is_restricted_and_stop_keeps_the_workspace(w) {
        w.sh("holdpen create box").ok();
        let shown = w.sh(&format!("kubectl get pod {} --output json", pod(w))).ok().json();
        assert_eq!(shown["spec"]["containers"][0]["resources"]["limits"]["memory"], (1536u64 << 20).to_string());
        // Round the engine, so that only the pod's own settings count.
        w.sh(&format!("kubectl exec {} -c sandbox -- sh -c 'id -u; ls /var/run/secrets; touch /.holdpen/x /usr/x; grep CapBnd /proc/self/status'", pod(w)))
            .says("4242").says("No such file").says("Read-only").says("0000000000000000");
        w.sh("kubectl run bare --image holdpen-test:1").fails().says("restricted");
        w.sh("kubectl get secrets || kubectl --namespace holdpen get pods").fails();
        w.exec("box", "python3 -c \"import socket; socket.socket(type=2).sendto(b'x', ('127.0.0.1', 9))\"").fails();
        w.exec("box", "echo kept >note; env").ok().lacks("KUBERNETES");
        w.sh("holdpen stop box").ok();
        assert_eq!(objects(w), ["claim"]);
        w.exec("box", "cat note").prints("kept");
        // A quota above the pod's own limit needs another pod.
        w.sh("holdpen quota box --memory 2g && holdpen exec box -- cat note").ok().says("kept");
        w.sh(&format!("kubectl get pod {} --output jsonpath={{..containers..limits.memory}}", pod(w))).prints(&(5u64 << 30).to_string());
        w.sh("holdpen destroy box && holdpen audit verify").ok();
        assert_eq!(objects(w), [""; 0]);
    }

    #[ignore = "needs a cluster"]
    fn a_command_whose_pod_is_deleted_is_lost_and_not_run_again(w) {
        w.sh("holdpen create box").ok();
        let command = w.start("holdpen exec box -- sh -c 'echo once >>count; sleep 300'");
        eventually("it has begun", || w.exec("box", "cat count").out == "once\n");
        w.sh(&format!("{ADMIN} delete pod {} --wait=false", pod(w))).ok();
        command.finish().exits(125).says("the command was lost");
        w.exec("box", "cat count").prints("once");
        w.sh("holdpen audit verify && holdpen audit box --action execute --json").ok().says("the command was lost");

        w.sh(&format!("{ADMIN} delete pod/{0} pvc/{0}-files", pod(w))).ok();
        w.exec("box", "true").exits(125).says("has been deleted, and the workspace with it");
        assert_eq!(objects(w), [""; 0]);
    }

    #[ignore = "needs a cluster"]
    fn a_killed_create_leaves_an_orphan_that_cleanup_alone_removes(w) {
        w.sh("holdpen create kept && holdpen exec kept -- sh -c 'echo work >note'").ok();
        let other = World::of_user();
        other.sh("holdpen create box").ok();
        let copy = format!("{ADMIN} get pvc --selector holdpen/state=$(cat $STATE/clusters/id) --output json");
        let mut copy = w.sh(&copy).json()["items"][0].take();
        let name = format!("copy-{}", w.user);
        copy["metadata"] = json!({ "name": name, "labels": { "holdpen/state": copy["metadata"]["labels"]["holdpen/state"], "holdpen/sandbox": "00000000-0000-4000-8000-000000000000" } });
        copy["spec"]["volumeName"] = Value::Null;
        w.sh(&format!("echo {} | {ADMIN} create --filename -", quoted(&copy.to_string()))).ok();

        let create = request("create", json!({ "sessionId": "half", "sandboxType": "kubernetes", "storageClass": "absent" }));
        w.sh(&format!("mkfifo $OUT/in; exec >/dev/null 2>&1; (echo {}; sleep 60) >$OUT/in &", quoted(&create))).ok();
        let server = w.start("holdpen serve --stdio <$OUT/in");
        eventually("it has a pod", || objects(w).len() == 5);
        w.sh("holdpen cleanup").ok();
        assert_eq!(objects(w).len(), 5, "one that is being made must stay");
        server.signal(rustix::process::Signal::KILL);
        server.finish();

        w.sh("holdpen audit verify && holdpen cleanup").ok();
        eventually("the orphans have gone", || objects(w) == ["pod", "claim", "claim"]);
        w.sh("ls $STATE/sandboxes | wc -l; ls $STATE/making").prints("1");
        w.exec("kept", "cat note").prints("work");
        assert_eq!(objects(&other), ["pod", "claim"]);
    }

    #[ignore = "needs a cluster"]
    fn files_go_in_and_out_under_the_policy(w) {
        w.sh("holdpen create box --deny '*.key' --storage 20").ok();
        w.sh("mkdir -p tree/empty && head -c 3M /dev/urandom >tree/large && chmod 750 tree/large && ln -s /etc/passwd tree/link && touch 'tree/a b\nc' && mkfifo tree/fifo").ok();
        w.sh("holdpen cp tree box:. && holdpen cp box:tree $OUT/back && rm tree/fifo && diff -r --no-dereference tree $OUT/back && stat -c %a $OUT/back/large").ok().says("750").says("fifo");
        w.exec("box", "ln -s /etc way").ok();
        w.sh("holdpen cp box:way/passwd $OUT/stolen || holdpen cp tree box:way/ || holdpen cp box:absent $OUT").fails().says("check the source");
        w.sh("holdpen why box file:read a.key; holdpen why box file:write a.txt").says("denied:").says("allowed:");

        let mut rpc = Rpc::start(w, "*");
        rpc.on_box("writeFile", json!({ "path": "new/note", "content": SECRET })).unwrap();
        w.exec("box", "cat new/note").prints(SECRET);
        w.sh("holdpen stop box").ok();
        assert!(rpc.on_box("readFile", json!({ "path": "new/note" })).unwrap().to_string().contains(SECRET));
        assert!(rpc.on_box("readDir", json!({ "path": "tree" })).unwrap().to_string().contains("large"));
        assert!(rpc.on_box("execute", json!({ "command": "pwd", "options": { "cwd": "made" } })).unwrap().to_string().contains("/sandbox/workspace/made"));
        for (method, path, code) in [("readFile", "way/passwd", "PERMISSION_DENIED"), ("readFile", "../home", "PERMISSION_DENIED"), ("readFile", "absent", "FILE_NOT_FOUND")] {
            assert_eq!(rpc.on_box(method, json!({ "path": path })).unwrap_err(), code, "{path}");
        }
        assert_eq!(rpc.on_box("writeFile", json!({ "path": "a.key", "content": "x" })).unwrap_err(), "PERMISSION_DENIED");
        assert_eq!(rpc.on_box("writeFile", json!({ "path": "huge", "content": "x".repeat(19 << 20) })).unwrap_err(), "QUOTA_EXCEEDED");
        w.exec("box", "ls").ok().lacks("a.key").lacks("huge");
    }

    #[ignore = "needs a cluster"]
    fn host_paths_and_snapshots_are_refused(w) {
        for flags in ["--allow-read $OUT", "--allow-write ~", "--allow-read ../home", "--allow-socket /run/x.sock"] {
            w.sh(&format!("{PLAIN} {flags}")).exits(1).says("no host path");
        }
        w.sh(&format!("{PLAIN} --snapshot")).exits(1).says("no snapshots");
        w.sh(&format!("{PLAIN} --namespace ../x")).exits(1).says("cannot be a name");
        left_nothing(w);
        w.sh("holdpen create box --allow-read docs").ok();
        w.sh("holdpen allow box --allow-read $OUT").exits(1).says("no host path");
        w.sh("holdpen snapshot box || holdpen diff box || holdpen undo box").exits(1).says("no snapshots");
    }

    #[ignore = "needs a cluster"]
    fn a_run_has_an_empty_workspace_and_takes_its_pod_along(w) {
        w.write("mine", "x");
        let run = "holdpen-plain run --backend kubernetes --image holdpen-test:1";
        let own = concat!("holdpen:", env!("CARGO_PKG_VERSION"));
        // With no engine to send, it can only have come from an image.
        for flags in [String::new(), format!("--engine-image {own}")] {
            let absent = if flags.is_empty() { "" } else { "HOLDPEN_ENGINE=/absent" };
            w.sh(&format!("{absent} {run} {flags} -- sh -c 'ls -A; touch new; pwd'")).prints("/sandbox/workspace");
        }
        w.sh(&format!("HOLDPEN_ENGINE=/absent holdpen-plain run --backend kubernetes --image {own} -- id -u")).prints("1000");
        w.sh(&format!("{run} --strict --deny '*.key' -- true")).exits(125).says("--strict");
        eventually("their pods have gone", || objects(w).is_empty());
    }

    #[ignore = "needs a cluster"]
    fn each_failure_gives_the_clusters_reason_and_leaves_nothing(w) {
        let refused = |line: &str, reason: &str| {
            w.sh(line).exits(1).says(reason);
            left_nothing(w);
        };
        let class = format!("nowhere-{}", w.user);
        let nowhere = json!({ "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": { "name": class }, "handler": "runc", "scheduling": { "nodeSelector": { "absent": "yes" } } });
        w.sh(&format!("echo {} | {ADMIN} apply --filename -", quoted(&nowhere.to_string()))).ok();
        refused(&format!("KUBECONFIG=/dev/null {PLAIN}"), "there is no cluster");
        refused(&format!("sed 's#https://[^\"]*#https://127.0.0.1:1#' $KUBECONFIG >$OUT/down; KUBECONFIG=$OUT/down {PLAIN}"), "was refused");
        refused(&format!("{PLAIN} --namespace default"), "cannot list resource \"pods\"");
        refused(&format!("{PLAIN} --runtime-class absent"), "RuntimeClass \"absent\" not found");
        refused(&format!("{PLAIN} --storage-class {VOLUME} --image 127.0.0.1:1/absent:1"), "connection refused");
        refused(&format!("{PLAIN} --storage-class {VOLUME} --image pause:1"), "needs /bin/sh");
        refused(&format!("{PLAIN} --storage-class {VOLUME} --runtime-class {class}"), "didn't match Pod's node affinity/selector");
        refused(&format!("{PLAIN} --storage-class absent"), "storageclass.storage.k8s.io \"absent\" not found");
        w.sh(&format!("{PLAIN} --storage-class {VOLUME} --image holdpen-test:1")).ok();
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_shipped_server_runs_in_the_cluster_and_outlives_its_pod() {
    let (w, own, token) =
        (World::of_root(), format!("{ADMIN} --namespace holdpen"), "dummy-token-of-the-server");
    let manifest = include_str!("../../../../packaging/kubernetes/server.yaml");
    // This cluster has no proxy for services, so the server is told where the API is.
    let api = "            - { name: KUBERNETES_SERVICE_HOST, value: 192.0.2.1 }\n            - { name: KUBERNETES_SERVICE_PORT, value: '6443' }\n";
    w.write("server.yaml", manifest.replace("          env:\n", &format!("          env:\n{api}")));
    w.sh(&format!("mkdir -m 777 $OUT/state && provision $OUT/state '' && {own} create secret generic holdpen --from-literal token={token} && {own} apply --filename server.yaml")).ok();
    let await_ready = || {
        eventually("it is ready", || {
            w.sh(&format!("{own} wait pod/holdpen-0 --for condition=Ready --timeout 2s")).status == 0
        })
    };
    let fetch = |words: &str| {
        w.sh(&format!(
            "address=$({own} get pod holdpen-0 --output jsonpath={{.status.podIP}}); curl -sS {words}"
        ))
    };
    let call = |method, params| {
        fetch(&format!(
            "$address:7070/rpc -H 'Authorization: Bearer {token}' -d {}",
            quoted(&request(method, params))
        ))
        .json()
    };

    await_ready();
    fetch("$address:7070/rpc -d {}").says("send the server's token");
    assert!(
        call("create", json!({ "sessionId": "box", "sandboxType": "none" }))
            .to_string()
            .contains("only the backend kubernetes")
    );
    let class = w.sh(&format!("echo {VOLUME}")).out;
    let made = call(
        "create",
        json!({ "sessionId": "box", "image": "holdpen-test:1", "storageClass": class.trim() }),
    );
    assert_eq!(made["result"]["sandboxType"], "kubernetes", "{made}");
    let execute =
        |line: &str| call("execute", json!({ "sessionId": "box", "command": "sh", "args": ["-c", line] }));
    let ran = execute("python -c 'import sys; print(sys.prefix)' >note");
    assert_eq!(ran["result"]["exitCode"], 0, "{ran}");
    fetch("$address:9090/metrics")
        .says("holdpen_sandboxes{status=\"active\"} 1\n")
        .says("holdpen_failed_calls_total{method=\"sandbox:create\"} 1\n")
        .lacks("box\"");

    w.sh(&format!("{own} delete pod holdpen-0")).ok();
    await_ready();
    let ran = execute("cat note");
    assert_eq!(ran["result"]["stdout"], "/sandbox/workspace/python-env\n", "{ran}");
    w.sh(&format!("{own} exec holdpen-0 -- holdpen audit verify")).ok();
    assert_eq!(call("destroy", json!({ "sessionId": "box" }))["result"]["success"], true);
    w.sh(&format!("{own} delete --filename server.yaml")).ok();
}
