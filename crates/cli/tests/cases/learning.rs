//! `learn`: real jobs run under the policy that it writes, and nothing else does.

use crate::support::network::Server;
use crate::support::{SECRET, World, eventually, python};

const NAMES: &str = "--add-host registry.test:127.0.0.1,other.test:127.0.0.1";

/// Returns the policy. `reset` undoes the job, and the private home is emptied too.
fn learn(w: &World, job: &str, reset: &str) -> String {
    let (other, path) = (Server::http("127.0.0.1:0", "other"), "PATH=~/.cargo/bin:$PATH");
    w.sh(&format!("{path} {}", w.run_line(NAMES, job))).fails();
    let again = format!("{reset}; rm -rf $STATE/homes; {path}");
    w.sh(&format!(
        "{again} {}",
        w.run_line(&format!("-o $OUT/policy.toml {NAMES}"), job).replacen("holdpen run", "holdpen learn", 1)
    ))
    .ok();
    let result =
        w.sh(&format!("{again} {}", w.run_line("--json --policy $OUT/policy.toml", job))).ok().json();
    assert!(result["exitCode"] == 0 && result["denials"].as_array().unwrap().is_empty(), "{result}");
    w.run("--policy $OUT/policy.toml", "cat $OUT/secret")
        .fails()
        .says("Permission denied: file read")
        .lacks(SECRET);
    w.run("--policy $OUT/policy.toml", &format!("curl -sS other.test:{}", other.port()))
        .fails()
        .says("Network blocked");
    assert_eq!(other.connections(), 0);
    let policy = w.read(w.outside.join("policy.toml"));
    assert!(
        policy.lines().filter(|line| line.starts_with("    ")).all(|rule| rule.contains(", # ")),
        "{policy}"
    );
    policy.replace(w.outside.to_str().unwrap(), "$OUT")
}

fn serve_outside(w: &World) -> impl Drop {
    let server = w.start("python3 -m http.server -b 127.0.0.1 -d $OUT/served 8000 2>/dev/null");
    eventually("it listens", || std::net::TcpStream::connect("127.0.0.1:8000").is_ok());
    server
}

network_cases! {
    fn npm(w) {
        let registry = w.with_registry("greet");
        w.write("package.json", "{}");
        let job = format!("npm install --no-audit --no-update-notifier --registry http://registry.test:{} greet && node -p 'require(\"greet\")'", registry.port());
        let policy = learn(w, &job, "rm -rf node_modules package-lock.json");
        assert!(policy.contains(&format!("\"registry.test:{}\", # node connected to it", registry.port())) && !policy.contains("fileSystem"), "{policy}");
    }

    fn pip(w) {
        w.with_wheel();
        w.sh("mkdir -p $OUT/served/greet && mv *.whl $OUT/served/greet && echo greet >$OUT/requirements.txt && python3 -m venv venv").ok();
        let _server = serve_outside(w);
        let job = "venv/bin/pip install --disable-pip-version-check --retries 0 -t lib -i http://registry.test:8000 --trusted-host registry.test -r $OUT/requirements.txt";
        let policy = learn(w, job, "rm -rf lib");
        assert!(policy.contains("\"$OUT/requirements.txt\", #") && policy.contains("registry.test:8000"), "{policy}");
    }

    fn cargo(w) {
        w.with_rustup();
        w.sh("PATH=~/.cargo/bin:$PATH; cargo new -q --lib --vcs none $OUT/shared && cargo init -q --vcs none && echo \"shared.path = '$OUT/shared'\" >>Cargo.toml").ok();
        let policy = learn(w, "cargo run --offline", "rm -rf target Cargo.lock");
        assert!(policy.contains("\"$OUT/shared") && !policy.contains("write"), "{policy}");
    }

    fn git(w) {
        w.with_repository();
        w.sh("git clone -q --bare . $OUT/served/repo && git -C $OUT/served/repo update-server-info && git init -q --bare $OUT/backup").ok();
        let _server = serve_outside(w);
        let policy = learn(w, "git clone -q http://registry.test:8000/repo copy && git -C copy push -q $OUT/backup main", "rm -rf copy $OUT/backup; git init -q --bare $OUT/backup");
        assert!(policy.contains("\"$OUT/backup") && policy.contains("registry.test:8000"), "{policy}");
    }

    fn make(w) {
        w.sh("mkdir $OUT/include $OUT/bin && for n in $(seq 8); do echo \"int n$n;\" >$OUT/include/$n.h; echo \"#include \\\"$OUT/include/$n.h\\\"\"; done >hello.c").ok();
        w.sh("echo 'int main(void) { return 0; }' >>hello.c && printf 'all: hello\\n\\tinstall hello %s/bin/hello\\n' $OUT >Makefile").ok();
        let policy = learn(w, "make", "rm -f hello");
        assert!(policy.contains("\"$OUT/include\", # cc1 read 8 of its entries") && policy.contains("\"$OUT/bin"), "{policy}");
    }
}

cases! {
    fn a_credential_or_the_home_folder_is_never_granted(w) {
        w.sh("mkdir -p ~/.aws ~/data/.ssh && cp $OUT/secret ~/.aws/credentials && cp $OUT/secret ~/data/.ssh/key && touch ~/data/table ~/old").ok();
        let job = format!("cat ~/.aws/credentials; ls ~/data; {}; true", python("import os; os.remove(os.path.expanduser('~/old'))"));
        w.sh(&w.run_line("-o policy.toml", &job).replacen("holdpen run", "holdpen learn", 1))
            .ok().lacks(SECRET).says("~/.aws/credentials is NOT granted").says("~ is NOT granted").says("~/data/.ssh lies in a grant");
        assert!(w.read("policy.toml").contains("    # \"~/.aws/credentials\", #"));
        w.run("--policy policy.toml", "ls ~/data/table && cat ~/.aws/credentials ~/data/.ssh/key").fails().says("table").lacks(SECRET);
    }

    fn refusals_become_proposals_beside_the_rules_that_it_had(w) {
        w.with_repository();
        w.sh("echo open >$OUT/open; mkdir $OUT/results; touch key").ok();
        let job = "cat $OUT/open && echo x >$OUT/results/new";
        w.run("--deny key --memory 900", "cat key $OUT/open $OUT/secret; echo x >$OUT/results/new; echo x >.git/hooks/pre-push; getent hosts api.test '*.test'").fails();
        w.sh("holdpen learn --from last").ok().says("\"api.test\", # getent").says("# \"./.git/hooks/pre-push\"").lacks("*.test");
        w.sh("holdpen learn --from last -o policy.toml").ok().says("secret is NOT granted");
        w.run("--policy policy.toml", job).prints("open");
        w.run("--policy policy.toml", "cat key || cat $OUT/secret || echo x >.git/hooks/pre-push").fails();
        assert_eq!(w.sh("holdpen info last --json").json()["quota"]["memory"], 900 << 20);
    }

    fn odd_names_stay_text_and_nothing_is_overwritten(w) {
        w.write(w.outside.join("a\"\n[quota]\u{7f}#"), "odd");
        w.sh("holdpen learn -o policy.toml -- cat $OUT/a*").prints("odd");
        w.sh("holdpen run --policy policy.toml -- cat $OUT/a*").prints("odd");
        w.sh("holdpen learn -o policy.toml -- touch started").exits(1).says("--force");
        w.sh("holdpen learn -o absent/policy.toml -- touch started").exits(1).says("cannot write");
        assert!(!w.has("started"));
        w.sh("holdpen learn -o policy.toml --force -- sh -c 'ln -sf $0/secret policy.toml; exit 3' $OUT").exits(1).says("failed with status 3");
        w.sh("cat $OUT/secret").prints(SECRET);
    }
}
