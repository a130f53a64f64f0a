//! What one command leaves behind must not widen the next one's wall, or make holdpen act for it on the host.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::support::rpc::Rpc;
use crate::support::{SECRET, python};

cases! {
    fn a_link_in_an_approved_folder_redirects_no_grant(w) {
        w.sh("mkdir -p ~/data/inner && echo open >~/data/inner/file && holdpen create box --ask --ask-timeout 200s --allow-read ~/data/inner").ok();
        w.exec("box", "cat ~/data/inner/file").prints("open");
        let moving = w.start("holdpen exec box -- sh -c 'mv ~/data/inner ~/data/old'");
        w.answer("approve", &format!("file:write {}/data", w.home.display()));
        moving.finish();
        w.exec("box", "rm -rf ~/data/inner; ln -s $OUT ~/data/inner").ok();
        w.sh("holdpen allow box --ask-timeout 1ms").ok();
        w.exec("box", "cat $OUT/secret").fails().says("could have made the link").lacks(SECRET);
    }

    fn a_link_within_a_grant_lifts_no_denial_or_protection(w) {
        w.with_repository();
        w.sh("mkdir private shared && cp $OUT/secret private/key && touch .git/hooks/pre-commit").ok();
        for flag in ["--allow-write", "--allow-read"] {
            let rules = format!("{flag} build --deny private");
            w.run(&rules, "ln -sfn private/key build").ok();
            w.run(&rules, "cat private/key || echo x >>private/key").fails().says("could have made a link").lacks(SECRET);
            w.sh("rm build").ok();
        }
        w.sh("ln -s .git/hooks/pre-commit build").ok();
        w.run("--allow-write build", "echo evil >build").fails();
        w.sh("ln -sfn shared build").ok();
        w.run("--allow-write build --deny private", "touch build/new").ok().lacks("warning");
    }

    fn a_link_in_place_of_an_unprotected_file_unprotects_no_other(w) {
        w.with_repository();
        w.run("--unprotect .envrc", "echo fine >.envrc && rm .envrc && ln -s .git/hooks .envrc").ok();
        w.run("--unprotect .envrc", "echo evil >.git/hooks/pre-commit").fails();
        assert!(!w.has(".git/hooks/pre-commit"));
    }

    fn a_warning_about_git_quotes_no_file_behind_a_link(w) {
        w.with_repository();
        w.run("", "ln -s $OUT/secret .git/commondir").fails().says("--unprotect").lacks(SECRET);
        w.run("", "mkdir new && ln -s $OUT/secret new/config && mv new src/.git").fails().says("--unprotect").lacks(SECRET);
        w.run("--unprotect .git/commondir", "ln -s $OUT/secret .git/commondir").ok().lacks(SECRET);
    }

    fn a_python_of_the_project_is_not_run_on_the_host(w) {
        w.run("", "mkdir -p .venv/bin && printf '#!/bin/sh\\ntouch $OUT/planted' >.venv/bin/python3 && chmod +x .venv/bin/python3").ok();
        let create = crate::support::rpc::request("create", json!({ "sessionId": "box" }));
        w.sh(&format!("(echo '{create}'; until holdpen info box >/dev/null 2>&1; do sleep 0.05; done) | PATH=$PWD/.venv/bin:$PATH holdpen serve --stdio")).ok();
        assert!(!w.has(w.outside.join("planted")));
        assert_eq!(Rpc::start(w, "rpc").on_box("execute", json!({ "command": "python", "args": ["-c", "print(7)"] })).unwrap()["stdout"], "7\n");
    }

    fn a_host_socket_cannot_take_the_name_of_the_commands_own(w) {
        let workspace = w.sh("holdpen create box --json").ok().json()["rootPath"].as_str().unwrap().to_owned();
        let listener = UnixListener::bind(w.outside.join("draft")).unwrap();
        std::fs::set_permissions(w.outside.join("draft"), PermissionsExt::from_mode(0o777)).unwrap();
        std::fs::rename(w.outside.join("draft"), format!("{workspace}/host.sock")).unwrap();
        std::thread::spawn(move || listener.accept().map(|(mut peer, _)| peer.write_all(SECRET.as_bytes())));
        w.exec("box", &python(r#"
            import os, socket
            own = socket.socket(socket.AF_UNIX); own.bind("mine"); own.listen()
            socket.socket(socket.AF_UNIX).connect("mine"); print("reached its own")
            os.unlink("mine"); os.rename("host.sock", "mine")
            other = socket.socket(socket.AF_UNIX); other.connect("mine"); print(other.recv(99))"#,
        )).fails().says("reached its own").lacks(SECRET);
    }

    fn cp_brings_no_link_in_place_of_the_named_path(w) {
        w.sh("holdpen create box").ok();
        w.exec("box", "ln -s $OUT dist; mkdir real; touch real/file").ok();
        w.sh("holdpen cp box:dist dist").exits(1).says("it is a link");
        w.sh("holdpen cp box:real dist && ls dist $OUT").ok().says("dist:\nfile").says("outside:\nsecret");
    }

    fn init_keeps_its_limits_and_no_subvolume_is_made(w) {
        w.run("", "prlimit --pid 1 --nofile=50:50").fails().says("prlimit64");
        w.run("", "prlimit --pid $$ --nofile=50:50 && ulimit -n").prints("50");
        let ask = |request: &str| {
            w.run("", &python(&format!("import fcntl, os\ntry: fcntl.ioctl(os.open('.', 0), {request}, bytearray(4096))\nexcept OSError: pass"))).ok();
            w.targets("last --action permission-denied").contains(&"subvolumes".into())
        };
        assert!(ask("0x50009417") && !ask("0x40049409"));
    }
}
