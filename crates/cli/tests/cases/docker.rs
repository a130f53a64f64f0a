//! The container of a sandbox. `scripts/test-backends` gives these a daemon of their own.

use serde_json::json;

use crate::support::person::{PROMPT, Person};
use crate::support::rpc::Rpc;
use crate::support::{IMAGE, SECRET, World, eventually};

fn create(w: &World, flags: &str) -> String {
    w.sh(&format!("holdpen create box --backend docker --image {IMAGE} {flags}")).ok();
    container(w)
}

fn container(w: &World) -> String {
    w.sh("holdpen info box --json").ok().json()["containerId"].as_str().unwrap_or_default().to_owned()
}

/// Those that mount anything of this world.
fn containers(w: &World) -> usize {
    let all = w.sh("docker ps --all --no-trunc --format '{{.Mounts}}'").ok().out;
    all.lines().filter(|mounts| mounts.contains(w.home.to_str().unwrap())).count()
}

cases! {
    #[ignore = "needs Docker"]
    fn it_has_no_privilege_and_goes_with_its_sandbox(w) {
        let id = create(w, "--memory 64");
        let facts = "{{.HostConfig.Privileged}} {{.HostConfig.CapAdd}} {{.HostConfig.CapDrop}} {{.HostConfig.SecurityOpt}} {{.HostConfig.NetworkMode}} {{.Config.User}}";
        w.sh(&format!("docker inspect --format '{facts}' {id}")).prints(&format!("false [] [ALL] [no-new-privileges] none {0}:{0}", w.user));
        let limit = || w.sh(&format!("docker inspect --format '{{{{.HostConfig.Memory}}}}' {id}")).out.trim().parse::<u64>().unwrap() >> 20;
        assert!((128..4096).contains(&limit()));
        w.sh("holdpen exec box true && holdpen quota box --memory 8g").ok();
        assert!(limit() > 8192 && container(w) == id);
        w.sh(&format!("holdpen destroy box && holdpen run --backend docker --image {IMAGE} -- true")).ok();
        eventually("no container is left", || containers(w) == 0);
    }

    #[ignore = "needs Docker"]
    fn the_replaced_interfaces_commands_work_as_typed(w) {
        let id = create(w, "");
        w.exec("box", "echo kept >note").ok();
        w.sh("docker ps").ok().says(&id[..12]);
        w.sh(&format!("docker logs {id}")).ok().says("holdpen audit");
        let mut person = Person::new(w);
        person.types(&format!("docker exec -it {id} /bin/sh\n")).sees(if w.user == 0 { "# " } else { "$ " });
        person.types("echo in-$(ls /.holdpen); exit\n").sees("in-holdpen");
        person.sees(PROMPT);
        let exec = w.start(&format!("holdpen exec box -- {}", w.sleeper()));
        eventually("it sleeps", || w.sleepers() == 1);
        w.sh(&format!("docker stop {id}")).ok();
        exec.finish().exits(125).says("lost");
        w.exec("box", "cat note").prints("kept");
        w.sh(&format!("docker stop {0} && docker rm {0}", container(w))).ok();
        w.exec("box", "cat note").prints("kept");
        w.sh("holdpen audit verify && holdpen destroy box").ok();
    }

    #[ignore = "needs Docker"]
    fn the_replaced_interfaces_calls_work_as_typed(w) {
        let _registry = w.with_registry("lodash");
        let mut rpc = Rpc::start(w, "app");
        let asked = json!({ "sessionId": "box", "platform": "darwin", "sandboxType": "docker", "memoryLimit": "4g", "diskQuota": "20g" });
        let made = rpc.call("create", asked).unwrap();
        assert_eq!((&made["sandboxType"], &made["containerId"]), (&json!("docker"), &json!(container(w))));
        rpc.on_box("allow", json!({ "permissions": { "network": { "hosts": ["registry.test:127.0.0.1"] } } })).unwrap();
        assert_eq!(rpc.on_box("checkPermission", json!({ "type": "package:install:npm", "target": "lodash" })).unwrap()["allowed"], true);
        let install = json!({ "command": "npm", "args": ["install", "lodash"], "options": { "cwd": "projects/myapp", "timeout": 120_000 } });
        let result = rpc.on_box("execute", install).unwrap();
        assert_eq!(result["exitCode"], 0, "{result}");
        w.exec("box --cwd projects/myapp", "node -p 'require(\"lodash\")'; python -c 'import sys; print(sys.prefix[-10:])'").prints("hello\npython-env");
        rpc.on_box("destroy", json!({})).unwrap();
        assert_eq!(containers(w), 0);
    }

    #[ignore = "needs Docker"]
    fn a_new_path_replaces_an_idle_container_and_is_refused_on_a_busy_one(w) {
        let first = create(w, "");
        w.exec("box --detach", "sleep 300").prints("1");
        w.sh("holdpen allow box --allow-read $OUT").ok();
        w.exec("box", "cat $OUT/secret").exits(125).says("cannot gain").lacks(SECRET);
        w.sh("holdpen kill box 1").ok();
        w.exec("box", "cat $OUT/secret").prints(SECRET);
        assert_ne!(container(w), first);
        w.sh("holdpen revoke box --allow-read $OUT").ok();
        w.exec("box", "cat $OUT/secret").fails().says("--allow-read");
        w.sh(&format!("docker exec {} cat $OUT/secret", container(w))).fails();
        w.sh("holdpen destroy box").ok();
    }

    #[ignore = "needs Docker"]
    fn a_system_package_is_installed_once_it_is_approved(w) {
        create(w, "--ask");
        let install = |answer: &str| {
            let exec = w.start("holdpen exec box -- apt-get install -y greeter");
            w.answer(answer, "package:install:system greeter");
            exec.finish()
        };
        install("deny").exits(125).says("Permission denied");
        w.exec("box", "greeter").exits(127);
        install("approve").ok().says("as root");
        w.exec("box", "greeter; id -u").prints(&format!("greetings\n{}", w.user));
        w.sh("holdpen exec box -- apt-get install ./own.deb").exits(125).says("not the name of a package");
        w.sh("holdpen stop box && holdpen exec box greeter && holdpen destroy box").ok().says("greetings");
    }

    #[ignore = "needs Docker"]
    fn a_container_that_is_not_ours_is_left_alone(w) {
        let id = w.sh(&format!("holdpen create box --backend docker --image {IMAGE} --json")).ok().json()["id"].as_str().unwrap().to_owned();
        w.sh(&format!("holdpen stop box && docker run --detach --network none --name holdpen-{id} {IMAGE} sleep 300")).ok();
        w.exec("box", "true").exits(125).says("already in use");
        w.sh(&format!("holdpen destroy box >/dev/null && docker inspect --format '{{{{.State.Running}}}}' holdpen-{id}")).prints("true");
        w.sh(&format!("docker rm --force holdpen-{id}")).ok();
    }

    #[ignore = "needs Docker"]
    fn what_is_missing_is_named_and_leaves_nothing(w) {
        let create = "holdpen create box --backend docker --image";
        w.sh(&format!("DOCKER_HOST=unix://$OUT/absent.sock {create} {IMAGE}")).exits(1).says("no Docker daemon").says("--backend native");
        w.sh(&format!("DOCKER_HOST=tcp://127.0.0.1:1 {create} {IMAGE}")).exits(1).says("not on this machine");
        w.sh(&format!("{create} 127.0.0.1:1/absent")).exits(1).says("cannot be pulled").says(IMAGE);
        w.sh(&format!("{create} holdpen-test:empty")).exits(1).says("no /bin/sh");
        w.sh("ls $STATE/sandboxes; holdpen list --json").prints("[]");
        assert_eq!(containers(w), 0);
        w.sh(&format!("{create} holdpen-test:busybox >/dev/null && holdpen exec box 'ls /bin/busybox' && holdpen destroy box >/dev/null")).prints("/bin/busybox");
    }

    #[ignore = "needs Docker"]
    fn a_daemon_from_snap_gets_no_flag_that_it_rejects(w) {
        let real = w.sh("mkdir ~/snap && command -v docker").ok().out;
        w.write("../snap/docker", format!("#!/bin/sh\ncase $* in *no-new-privileges*) exit 126 ;; *DockerRootDir*) printf /var/snap/docker ;; esac\nexec {} \"$@\"\n", real.trim()));
        let run = w.run_line(&format!("--backend docker --image {IMAGE}"), "grep NoNewPrivs /proc/self/status");
        w.sh(&format!("chmod +x ~/snap/docker && PATH=~/snap:$PATH {run}")).prints("NoNewPrivs:\t1");
    }
}

/// It empties the daemon, so it runs last and alone.
#[test]
#[ignore = "needs Docker"]
fn an_agents_package_joins_the_default_image_and_it_gets_its_settings_and_hosts() {
    let w = World::of_user();
    w.sh("mkdir -p ~/.config/holdpen/profiles ~/.own && echo settings >~/.own/config").ok();
    // The daemon reaches no registry, so the package is one that the image has a folder of, and that needs no other.
    let profile =
        "package = 'npm:/usr/share/nodejs/mkdirp'\ncopy = ['~/.own/config']\nkeep = ['~/.own/login']";
    w.write("../.config/holdpen/profiles/own.toml", profile);
    let flags = "--backend docker --profile own";
    w.run(flags, "command -v mkdirp && cat ~/.own/config && echo new | tee ~/.own/login >~/.own/config")
        .prints("/usr/local/bin/mkdirp\nsettings");
    assert_eq!([w.read("../.own/login"), w.read("../.own/config")], ["new", "settings"]);
    w.run("--backend docker", "ls /usr/local/bin/mkdirp").fails();
    let run = w.start_held(flags, "true");
    w.sh("holdpen allow last --allowed-hosts api.test && holdpen exec last -- true").ok();
    w.sh("holdpen allow last --allow-read $OUT/secret").exits(1).says("a running container can gain no path");
    w.sh("holdpen exec last -- cat $OUT/secret").exits(125).says("cannot gain");
    w.sh("touch go").ok();
    run.finish().ok();
}

#[test]
#[ignore = "needs Docker"]
fn pruning_loses_only_the_container_and_the_default_image_is_built_again() {
    let w = World::of_user();
    w.sh("docker rmi --force holdpen-default:2; docker save node:22-bookworm-slim -o $OUT/base.tar").ok();
    w.sh("holdpen create box --backend docker")
        .ok()
        .says("building the default image")
        .says("Reading package lists");
    w.exec("box", "node -v && python3 -V && git --version && echo kept >note").ok();
    w.sh(&format!(
        "docker stop {} && echo y | docker system prune -a && docker load -i $OUT/base.tar",
        container(&w)
    ))
    .ok();
    assert_eq!(container(&w), "");
    w.exec("box", "cat note").prints("kept");
    w.sh("holdpen destroy box").ok();
}
