//! What else a command could reach: the environment, sockets, processes and other sandboxes.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;

use crate::support::{SECRET, eventually, python};

fn listen(path: &Path) -> UnixListener {
    let listener = UnixListener::bind(path).unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

fn connect(name: &str) -> String {
    python(&format!("import socket; socket.socket(socket.AF_UNIX).connect('{name}')"))
}

const SET_UP_CALLS: &str = "unshare,mount,umount2,pivot_root,mount_setattr,move_mount,open_tree,fsopen,fsmount,\
    landlock_create_ruleset,landlock_add_rule,landlock_restrict_self,seccomp,capset,prctl,setsid,close_range";

cases! {
    fn no_variable_or_descriptor_of_the_host_enters(w) {
        let search = "env; cat /proc/*/environ /proc/*/cmdline /proc/[0-9]*/fd/9; cat <&9";
        w.sh("holdpen create box").ok();
        for start in ["run", "exec box"] {
            w.sh(&format!("TOKEN={SECRET} holdpen {start} -- sh -c '{search}' 9<$OUT/secret")).says("PATH=").lacks(SECRET);
            w.sh(&format!("TOKEN={SECRET} holdpen {start} --env TOKEN -- printenv TOKEN")).prints(SECRET);
            w.sh(&format!("holdpen {start} -- ls /proc/self/fd 9<$OUT/secret")).prints("0\n1\n2\n3");
        }
    }

    fn a_host_socket_in_a_grant_is_closed(w) {
        let listener = listen(&w.project.join("host.sock"));
        w.sh("holdpen create box --allow-write .").ok();
        let attempt = connect(w.project.join("host.sock").to_str().unwrap());
        w.run("", &attempt).fails().says("--allow-socket");
        w.run("--audit off", &attempt).fails();
        w.exec("box", &attempt).fails();
        assert!(listener.accept().is_err());
        w.run("--allow-socket host.sock", &attempt).ok();
        assert!(listener.accept().is_ok());
    }

    fn a_host_socket_outside_the_grants_opens_by_name(w) {
        let listener = listen(&w.outside.join("db.sock"));
        w.run("", &connect("$OUT/db.sock")).fails().says("--allow-socket");
        assert!(listener.accept().is_err());
        w.run("--allow-socket $OUT/db.sock", &format!("{} && ! test -e $OUT/secret", connect("$OUT/db.sock"))).ok();
        assert!(listener.accept().is_ok());
    }

    fn a_host_socket_bound_during_a_run_is_refused_and_recorded(w) {
        let held = w.start_held("", &connect("late.sock"));
        let listener = listen(&w.project.join("late.sock"));
        w.write("go", "");
        held.finish().fails();
        assert!(listener.accept().is_err());
        assert!(w.targets("last --denied").iter().any(|target| target.ends_with("late.sock")));
        let own = "import socket; s = socket.socket(socket.AF_UNIX); s.bind('own.sock'); s.listen(); \
                   socket.socket(socket.AF_UNIX).connect('own.sock')";
        w.run("", &python(own)).ok();
    }

    fn an_abstract_socket_or_a_process_of_the_host_is_out_of_reach(w) {
        let name = w.sleeper();
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        listener.set_nonblocking(true).unwrap();
        w.run("", &connect(&format!("\\0{name}"))).fails();
        assert!(listener.accept().is_err());
        w.sh(&connect(&format!("\\0{name}"))).ok();

        let sleeper = w.start(&w.sleeper());
        eventually("it sleeps", || w.sleepers() == 1);
        w.run("", &format!("kill {}", sleeper.pid())).fails();
        assert_eq!(w.sleepers(), 1);
        w.run("", "sleep 300 & kill $!").ok();
    }

    fn one_sandbox_finds_nothing_of_another(w) {
        let workspace = w.sh("holdpen create one --json").json()["rootPath"].as_str().unwrap().to_owned();
        w.sh("holdpen create two").ok();
        w.exec("one", "touch file ${TMPDIR:-/tmp}/file ~/file /dev/shm/file").ok();
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        w.exec("one --detach", &format!("exec python3 -m http.server {port}")).ok();
        let looks = [
            format!("ls {workspace}/file"),
            "ls ${TMPDIR:-/tmp}/file".into(),
            "ls ~/file".into(),
            "ls /dev/shm/file".into(),
            format!("curl -sS localhost:{port}"),
            "grep -l 'http[.]server' /proc/[0-9]*/cmdline".into(),
        ];
        eventually("the server answers", || w.exec("one", &looks[4]).status == 0);
        for look in looks {
            w.exec("one", &look).ok();
            w.exec("two", &look).fails();
            w.run("", &look).fails();
        }
    }

    fn the_command_never_starts_when_a_step_of_the_wall_fails(w) {
        w.sh("mkdir .git; touch key; holdpen db init").ok();
        // Which of these fail changes nothing that the wall rests on.
        let is_harmless = |line: &&str| ["(CLONE_VM)", "PR_SET_NAME", "LANDLOCK_CREATE_RULESET_"].iter().any(|word| line.contains(word));
        for call in SET_UP_CALLS.split(',') {
            let mut failed = 0;
            for nth in [1, 2, 3, 4, 5, 8, 13, 21, 34] {
                let strace = format!("strace -fq -o $OUT/trace -e trace={call} -e inject={call}:error=EIO:when={nth}");
                let ran = w.sh(&format!("rm -f started; {strace} holdpen run --isolation namespaces --deny key -- touch started"));
                let trace = w.read(w.outside.join("trace"));
                let injected: Vec<&str> = trace.lines().filter(|line| line.contains("INJECTED")).collect();
                if injected.is_empty() {
                    ran.ok();
                    break;
                }
                if !injected.iter().all(is_harmless) {
                    ran.exits(125);
                    assert!(!w.has("started"), "{call} {nth}");
                    failed += 1;
                }
            }
            assert!(failed > 0, "{call} is never made");
        }
    }

    fn every_message_of_a_batch_is_judged(w) {
        w.with_program("batch", r#"
            #include <string.h>
            #include <sys/socket.h>
            #include <sys/un.h>
            int main(int count, char **words) {
                struct sockaddr_un to[2] = {{AF_UNIX, "own.sock"}, {AF_UNIX, "late.sock"}};
                struct iovec text = {"x", 1};
                struct mmsghdr batch[2] = {{{to, sizeof *to, &text, 1}}, {{to + 1, sizeof *to, &text, 1}}};
                int own = socket(AF_UNIX, SOCK_DGRAM, 0);
                return bind(own, (void *)to, sizeof *to) || sendmmsg(own, batch, count, 0) != count;
            }"#);
        let held = w.start_held("--isolation namespaces", "./batch both");
        let late = std::os::unix::net::UnixDatagram::bind(w.project.join("late.sock")).unwrap();
        std::fs::set_permissions(w.project.join("late.sock"), PermissionsExt::from_mode(0o777)).unwrap();
        late.set_nonblocking(true).unwrap();
        w.write("go", "");
        held.finish().fails().says("late.sock");
        assert!(late.recv(&mut [0]).is_err());
        w.run("--isolation namespaces --allow-socket late.sock", "rm own.sock; ./batch both").ok();
        assert!(late.recv(&mut [0]).is_ok());
    }
}
