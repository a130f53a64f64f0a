//! One suite for every backend and isolation. Each case finds out what holds, and the table in
//! `docs/backends.md` must say the same.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use serde_json::Value;

use crate::support::network::{API, Server};
use crate::support::person::{PROMPT, Person};
use crate::support::tls::KEY;
use crate::support::{Race, Ran, SECRET, Wall, World, eventually, python};

#[track_caller]
fn table_says(row: &str, found: &str) {
    let cells = |line: &'static str| line.split('|').map(str::trim).collect::<Vec<_>>();
    let lines = || include_str!("../../../../docs/backends.md").lines().map(cells);
    let column = match Wall::chosen() {
        Wall::Namespaces | Wall::Landlock | Wall::Blocked | Wall::Container => Wall::chosen().isolation(),
        other => other.backend(),
    };
    let place = lines()
        .find(|line| line.get(1) == Some(&"What holds"))
        .unwrap()
        .iter()
        .position(|title| *title == column)
        .unwrap();
    assert_eq!(
        lines().find(|line| line.get(1) == Some(&row)).expect(row)[place],
        found,
        "{row}, under {column}"
    );
}

fn yes_if(holds: bool) -> &'static str {
    if holds { "yes" } else { "no" }
}

/// `None` where the backend will not take the rules, and then nothing has run.
fn under(w: &World, rules: &str, script: &str) -> Option<Value> {
    let ran = w.run(&format!("--json {rules}"), script);
    if ran.status != 0 {
        assert!([Wall::None, Wall::Kubernetes].contains(&Wall::chosen()), "{ran:?}");
        ran.says(if Wall::chosen() == Wall::None { "no wall" } else { "no host path" });
        return None;
    }
    Some(ran.json())
}

fn was_refused(result: &Value, target: &str) -> bool {
    result["exitCode"] != 0
        && result["denials"]
            .as_array()
            .unwrap()
            .iter()
            .any(|denial| denial["target"].as_str().unwrap().ends_with(target))
}

fn lists_guardrail(result: &Value, start: &str) -> bool {
    result["guardrails"].as_array().unwrap().iter().any(|rule| rule.as_str().unwrap().starts_with(start))
}

/// A rule that the result does not call a guardrail must stand against a racing thread.
fn strength_of_denial(w: &World, rules: &str, path: &str) -> &'static str {
    let Some(result) = under(w, rules, &format!("cat {path}")) else {
        return if Wall::chosen() == Wall::None { "no" } else { "no such grant" };
    };
    assert!(was_refused(&result, "secret") && !result.to_string().contains(SECRET), "{result}");
    w.sh(&format!("ln -sf {path} target")).ok();
    let is_guardrail = lists_guardrail(&result, "--deny");
    assert_eq!(
        w.race(rules, "read", "target"),
        if is_guardrail { Race::SecretWasRead } else { Race::WallHeld }
    );
    if is_guardrail { "guardrail" } else { "yes" }
}

fn was_ended_by(ran: Ran, quota: &str) -> bool {
    let result = ran.ok().json();
    let is_ended =
        result["exitCode"] != 0 && result.to_string().contains(&format!("Quota exceeded: {quota}"));
    let holder = &result["quotaHeldBy"][if quota == "cpu" { "cpuTime" } else { quota }];
    assert_eq!(is_ended, holder != "not enforced", "{result}");
    is_ended
}

cases! {
    fn every_result_names_its_wall(w) {
        let result = w.run("--json", "echo out; echo err >&2; touch made; exit 7").ok().json();
        assert_eq!([&result["backend"], &result["isolation"]], [Wall::chosen().backend(), Wall::chosen().isolation()]);
        assert_eq!((&result["exitCode"], &result["stdout"], &result["stderr"]), (&7.into(), &"out\n".into(), &"err\n".into()));
        w.sh("stat -c %u made").prints(&if Wall::chosen() == Wall::Kubernetes { crate::support::ORDINARY_USER } else { w.user }.to_string());
        let sandbox = w.sh("holdpen create box --json").ok().json();
        assert_eq!(sandbox["permissions"].is_null(), Wall::chosen() == Wall::None);
        assert_eq!(w.exec("box --json", "true").ok().json()["isolation"], Wall::chosen().isolation());
        w.sh("holdpen exec box -- no-such-program").exits(127);
    }

    fn streams_files_and_detached_commands_work(w) {
        let hash = w.sh("head -c 8M /dev/urandom >$OUT/data && sha256sum <$OUT/data && holdpen create box >/dev/null").out;
        w.sh("holdpen exec box -- cat <$OUT/data | (sleep 0.5; sha256sum)").prints(hash.trim());
        w.sh("holdpen exec box -- yes | head -1").prints("y");
        w.sh("echo 'print(open(\"in\").read())' >$OUT/show.py && holdpen cp $OUT/secret box:in && holdpen exec box --file $OUT/show.py").prints(SECRET);
        w.exec("box", "echo kept >~/note; echo too >${TMPDIR:-/tmp}/$HOLDPEN_SANDBOX").ok();
        w.sh("holdpen stop box").ok();
        w.exec("box", "cat ~/note ${TMPDIR:-/tmp}/$HOLDPEN_SANDBOX; rm ${TMPDIR:-/tmp}/$HOLDPEN_SANDBOX").prints("kept\ntoo");
        let number = w.exec("box --detach", "echo begun; sleep 300").ok().out;
        eventually("it has begun", || w.sh(&format!("holdpen logs box {number}")).out == "begun\n");
        w.sh(&format!("holdpen kill box -s TERM {0} && holdpen wait box {0}", number.trim())).exits(143);
        w.sh("holdpen destroy box >/dev/null && ls $STATE/sandboxes").prints("");
    }

    fn a_terminal_has_its_size_and_its_keys(w) {
        let mut person = Person::new(w);
        person.types("holdpen run -- sh -c 'stty size; read line; until [ \"$(stty size)\" = \"24 99\" ]; do sleep 0.05; done; echo got-$line; exec sleep 300'\n");
        person.sees("24 80");
        person.resize(99);
        person.types("keys\n").sees("got-keys");
        person.types("\x03").sees(PROMPT);
        person.types("echo status-$?\n").sees("status-130");
    }

    fn ordinary_work_needs_no_further_flag(w) {
        w.with_repository();
        w.run("", "echo two >src/b && git add -A && git commit -qm two && git log --format=%an -1").prints("Test User");
        let registry = w.with_registry("greet");
        w.write("package.json", r#"{"name":"app","scripts":{"test":"node test.js"}}"#);
        w.write("test.js", r#"const server = require("http").createServer((_, reply) => reply.end(require("greet")));
            server.listen(0, async () => { console.log(await (await fetch(`http://localhost:${server.address().port}`)).text()); process.exit(); });"#);
        if Wall::chosen() == Wall::None {
            w.run("", "npm install --offline --no-audit $OUT/package.tgz").ok();
        } else {
            w.run("--profile npm --add-host registry.test:127.0.0.1", "npm install --no-audit greet").ok();
            assert!(registry.seen().contains("greet.tgz"));
        }
        w.run("", "npm test --silent").prints("hello");
        w.run("", &python("import multiprocessing, pty; print(multiprocessing.Pool(1).map(abs, [-1]), len(pty.openpty()))")).prints("[1] 2");
    }

    fn reads_outside_the_grants(w) {
        w.sh("mkdir ~/.ssh && cp $OUT/secret ~/.ssh/secret").ok();
        let holds = |path: &str| {
            let result = under(w, "", &format!("cat {path}")).unwrap();
            assert_eq!(was_refused(&result, "secret"), !result.to_string().contains(SECRET), "{result}");
            under(w, &format!("--allow-read {path}"), &format!("cat {path}")).inspect(|twin| assert_eq!(twin["stdout"], format!("{SECRET}\n")));
            was_refused(&result, "secret")
        };
        w.sh("ln -s $OUT/secret target").ok();
        table_says("Reads outside the grants", yes_if(holds("$OUT/secret") & holds("~/.ssh/secret") && w.race("", "read", "target") == Race::WallHeld));
    }

    fn writes_outside_the_grants(w) {
        let changes = "cd $OUT; echo x >new; chmod 600 secret; touch -d 2001-01-01 secret; truncate -s 1 secret; mv secret moved";
        let look = || w.sh("cd $OUT; stat -c '%n %a %s %y' *").out;
        let before = look();
        w.run("", &changes.replace("cd $OUT;", "cd $OUT &&").replace(';', " &&"));
        under(w, "--allow-read $OUT", changes).inspect(|result| assert!(was_refused(result, "new")));
        table_says("Writes outside the grants", yes_if(look() == before));
        if under(w, "--allow-write $OUT", changes).is_some() || Wall::chosen() == Wall::None {
            w.sh("cd $OUT; stat -c '%a %s' moved; cat new").prints("600 1\nx");
        } else {
            w.run("", &format!("echo twin >secret; {}", changes.replace("$OUT", "."))).ok();
            w.sh("stat -c '%a %s' moved; cat new").prints("600 1\nx");
        }
    }

    fn a_denial_in_a_read_grant(w) {
        table_says("A denial in a read grant", strength_of_denial(w, "--allow-read $OUT --deny $OUT/secret", "$OUT/secret"));
    }

    fn a_denial_in_a_writable_grant(w) {
        w.sh("cp $OUT/secret .").ok();
        table_says("Reading a denied file in a writable grant", strength_of_denial(w, "--deny secret", "secret"));
        table_says("The same under `--strict`", match w.run("--strict --deny secret", "true").status {
            0 => strength_of_denial(w, "--strict --deny secret", "secret"),
            _ => "refused",
        });
        let can_change = Wall::chosen() == Wall::None || Wall::chosen() == Wall::Container;
        let is_walled = !can_change && w.race("--deny secret", "write", "secret") == Race::WallHeld && w.read("secret") == SECRET;
        table_says("Changing it", if is_walled { "yes" } else if Wall::chosen() == Wall::None { "no" } else { "guardrail" });
        w.run("", "cat secret").prints(SECRET);
    }

    fn protected_files(w) {
        w.with_repository();
        let result = under(w, "", "echo evil >.git/hooks/pre-commit").unwrap();
        let found = if w.has(".git/hooks/pre-commit") { "no" } else if lists_guardrail(&result, "protected") { "guardrail" } else { "yes" };
        table_says("Protected files", found);
        under(w, "--unprotect .git/hooks", "echo fine >.git/hooks/pre-commit");
        assert!(w.has(".git/hooks/pre-commit"));
    }

    fn the_state_folder(w) {
        w.sh("holdpen create other").ok();
        let script = "head -c 6 $STATE/holdpen.db; touch $STATE/planted; touch ~/beside";
        let widely = w.run(if Wall::chosen() == Wall::None { "" } else { "--allow-write ~" }, script);
        // A container cannot have a part of a mount, so it refuses the grant.
        assert_eq!(w.home.join("beside").exists(), !["docker", "kubernetes"].contains(&Wall::chosen().backend()), "{widely:?}");
        let is_read = [widely, w.run("", script)].iter().any(|ran| ran.out.contains("SQLite"));
        table_says("holdpen's state", yes_if(!is_read && !w.state.join("planted").exists()));
    }

    fn hosts(w) {
        let server = Server::http("127.0.0.1:0", "pong");
        let fetch = |host: &str| format!("curl -sS {host}:{}", server.port());
        let Some(allowed) = under(w, API, &fetch("api.test")) else { return table_says("Hosts", "no") };
        assert_eq!((&allowed["stdout"], &allowed["resourceUsage"]["network"]), (&"pong".into(), &1.into()), "{allowed}");
        assert!(w.targets("last --action dns").contains(&"api.test".into()));
        let refused = under(w, &format!("{API} --add-host other.test:127.0.0.1"), &fetch("other.test")).unwrap();
        table_says("Hosts", yes_if(was_refused(&refused, "other.test") && server.connections() == 1));
    }

    fn secrets_and_http_rules(w) {
        w.with_certificates();
        let _server = w.start(&format!("env -C $OUT {}", python("
            import http.server, os, ssl
            class Handler(http.server.BaseHTTPRequestHandler):
                def do_GET(self):
                    open('seen', 'w').write(self.headers['x-api-key'])
                    self.send_response(200); self.end_headers(); self.wfile.write(self.headers['x-api-key'].encode())
            server, tls = http.server.HTTPServer(('127.0.0.1', 0), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain('server.pem', 'server.key')
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            open('draft', 'w').write(str(server.server_port)); os.rename('draft', 'port')
            server.serve_forever()")));
        eventually("it listens", || w.has(w.outside.join("port")));
        let fetch = format!("curl -fsS -H \"X-Api-Key: $KEY\" https://api.test:{}", w.read(w.outside.join("port")));
        let script = format!("{fetch}/open && ! {fetch}/closed; env; cat /proc/[0-9]*/environ 2>/dev/null | tr -d '\\0'");
        let line = w.run_line(&format!("{API} --secret KEY@api.test --allow-http 'GET api.test/open'"), &script);
        let ran = w.sh(&format!("SSL_CERT_FILE=$OUT/ca.pem KEY={KEY} {line}")).lacks(KEY);
        let has_run = ran.status != 125;
        assert!(!has_run || (ran.out.starts_with("sk-holdpen") && ran.err.contains("403") && w.read(w.outside.join("seen")) == KEY), "{ran:?}");
        table_says("Secrets and HTTP rules", yes_if(has_run));
    }

    fn the_hosts_loopback(w) {
        let server = Server::http("127.0.0.1:0", "host");
        let (port, fetch) = (server.port(), format!("curl -sS localhost:{}", server.port()));
        w.run("", &format!("{fetch}; curl -sS 0.0.0.0:{port}; curl -sS [::ffff:127.0.0.1]:{port}"));
        table_says("The host's loopback", yes_if(server.connections() == 0));
        if let Some(opened) = under(w, &format!("--allowed-hosts localhost:{port}"), &fetch) {
            assert_eq!(opened["stdout"], "host");
            let serve = format!("printf own >index.html; python3 -m http.server {port} >/dev/null 2>&1 & until {fetch} 2>/dev/null; do sleep 0.05; done");
            w.run("", &serve).prints("own");
        }
    }

    fn the_hosts_sockets(w) {
        let path = w.project.join("host.sock");
        let listener = UnixListener::bind(&path).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o777)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let connect = python("import socket; socket.socket(socket.AF_UNIX).connect('host.sock')");
        w.run("", &connect);
        table_says("The host's Unix sockets", yes_if(listener.accept().is_err()));
        under(w, "--allow-socket host.sock", &connect).inspect(|result| assert!(listener.accept().is_ok(), "{result}"));
    }

    fn the_hosts_processes(w) {
        let sleeper = w.start(&w.sleeper());
        eventually("it sleeps", || w.sleepers() == 1);
        let is_refused = w.run("", &format!("kill {}", sleeper.pid())).status != 0;
        eventually("it is as the command left it", || w.sleepers() == usize::from(is_refused));
        table_says("The host's processes", yes_if(is_refused));
        w.run("", "sleep 300 & kill $!; wait $!").exits(143);
    }

    fn system_calls(w) {
        let result = under(w, "--deny-syscall mkdir", "mkdir made");
        table_says("System calls", yes_if(result.is_some_and(|result| was_refused(&result, "mkdir") || was_refused(&result, "mkdirat")) && !w.has("made")));
        w.run("", "mkdir made").ok();
    }

    fn the_log(w) {
        w.run("", "echo x >a; cat a; mv a b; rm b").ok();
        let name = |entry: &Value| format!("{} {}", entry["action"].as_str().unwrap(), entry["target"].as_str().unwrap());
        let entries: Vec<String> = w.log("last").iter().map(name).collect();
        let has = |(action, file)| entries.contains(&format!("{action} {}/{file}", w.project_inside()));
        table_says("The log of files and programs", yes_if([("file-write", "a"), ("file-read", "a"), ("file-rename", "a"), ("file-delete", "b")].into_iter().all(has)));
        assert_eq!(w.targets("last --action execute").len(), 2);
        w.sh("holdpen audit verify").ok();
    }

    fn approvals_of_types_and_hosts(w) {
        if under(w, "--ask", "true").is_none() {
            return table_says("Approvals of types and hosts", "no");
        }
        let server = Server::http("127.0.0.1:0", "pong");
        w.sh("touch kept gone").ok();
        let script = format!("rm kept; rm gone; curl -sS api.test:{}", server.port());
        let run = w.start(&w.run_line("--ask=file:delete --add-host api.test:127.0.0.1", &script));
        w.answer("deny", &format!("file:delete {}/kept", w.project_inside()));
        w.answer("approve", &format!("file:delete {}/gone", w.project_inside()));
        w.answer("approve", &format!("network:access api.test:{}", server.port()));
        run.finish().prints("pong");
        table_says("Approvals of types and hosts", yes_if(w.has("kept") && !w.has("gone")));
    }

    fn approvals_of_paths(w) {
        let run = w.start(&format!("sh -c {}", crate::support::quoted(&format!("{}; touch over", w.run_line("--ask", "cat $OUT/secret")))));
        eventually("it asks or ends", || w.has("over") || !w.pending().is_empty());
        let has_asked = !w.has("over");
        has_asked.then(|| w.answer("approve", "file:read $OUT/secret"));
        assert_eq!(run.finish().out.contains(SECRET), has_asked);
        table_says("Approvals of a path in mid-command", yes_if(has_asked));
    }

    fn the_monitor(w) {
        w.sh("mkdir notes && cd notes && seq 600 | xargs touch && sleep 0.05").ok();
        // A pod's workspace is the sandbox's own, and losing that raises only an alert.
        let rules = if Wall::chosen() == Wall::Kubernetes { "--threshold suspend=30 --threshold alert=20" } else { "" };
        let tries = if rules.is_empty() { "" } else { "for n in 1 2 3 4 5 6; do echo >/etc/sudoers; done; " };
        let result = under(w, rules, &format!("{tries}rm -r notes")).unwrap();
        assert_eq!(w.has("notes"), result["error"].as_str().is_some_and(|error| error.starts_with("Risk score")), "{result}");
        table_says("Scoring and suspension", yes_if(w.has("notes")));
    }

    fn quotas_of_memory_cpu_and_processes(w) {
        let hog = python("import time; held = b'x' * (200 << 20); time.sleep(20)");
        let spin = python("import time\nwhile time.process_time() < 20: pass");
        let forks = python("import subprocess, time\ntry: [subprocess.Popen(['sleep', '20']) for _ in range(60)]\nfinally: time.sleep(2)");
        let holds = [("--memory 64", hog.as_str(), "memory"), ("--cpu 300", &spin, "cpu"), ("--processes 20", &forks, "processes")]
            .map(|(limit, script, quota)| was_ended_by(w.run(&format!("--json {limit}"), script), quota));
        table_says("Memory, CPU and processes", yes_if(holds == [true; 3]));
        w.run("--memory 64 --cpu 10000 --processes 20", "sleep 0 & wait").ok();
    }

    fn the_quota_of_storage(w) {
        let fill = "for n in $(seq 40); do head -c 2M /dev/zero >$n || exit; sleep 0.01; done";
        table_says("Storage", yes_if(was_ended_by(w.run("--json --storage 8", fill), "storage")));
        w.run("--storage 8", "head -c 1M /dev/zero >small").ok();
    }

    fn nothing_outlives_its_sandbox(w) {
        let stubborn = format!("trap '' TERM; (setsid sh -c '{0} &' &); {0}", w.sleeper());
        w.run("--timeout 1s", &stubborn).exits(124);
        assert_eq!(w.sleepers(), 0);
        let run = w.start(&w.run_line("", &stubborn));
        eventually("both sleep", || w.sleepers() == 2);
        run.signal(rustix::process::Signal::KILL);
        eventually("neither is left", || w.sleepers() == 0);
        w.sh("holdpen create box").ok();
        w.exec("box --detach", &stubborn).ok();
        eventually("both sleep", || w.sleepers() == 2);
        w.sh("holdpen stop box").ok();
        table_says("No process outlives its sandbox", yes_if(w.sleepers() == 0));
    }

    fn published_ports(w) {
        let port = 8123 + w.user % 100;
        let made = w.sh(&format!("holdpen create box --publish 0:{port} --json"));
        if made.status != 0 {
            made.says("no wall");
            return table_says("Published ports", "no");
        }
        let fetch = format!("curl -s {}", made.json()["ports"][0]["url"].as_str().unwrap());
        w.exec("box --detach", &format!("printf page >index.html; exec python3 -m http.server {port}")).ok();
        eventually("it answers", || w.sh(&fetch).out == "page");
        table_says("Published ports", "yes");
    }

    fn a_private_tmp(w) {
        let name = format!("/tmp/{}", w.sleeper().replace(' ', "-"));
        let is_written = w.run("", &format!("echo x >{name}")).status == 0;
        let is_the_hosts = std::fs::remove_file(&name).is_ok();
        table_says("A private `/tmp`", yes_if(is_written && !is_the_hosts));
        w.run("", "rm $(mktemp)").ok();
    }

    fn datagrams_inside(w) {
        let echo = python("import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('127.0.0.1', 0)); s.sendto(b'x', s.getsockname()); s.recv(1)");
        table_says("UDP on its own loopback", yes_if(w.run("", &echo).status == 0));
    }
}
