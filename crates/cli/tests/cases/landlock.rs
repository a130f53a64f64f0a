//! What only a sandbox without namespaces must see to: it shares the host's files, loopback and processes.

use std::io::Read;
use std::net::UdpSocket;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use crate::support::network::Server;
use crate::support::{SECRET, eventually, python};

const LANDLOCK: &str = "--isolation landlock --monitor off";

/// Calls `CALL` 3,000 times, while another thread swaps what `shared` holds between `one` and `other`. An emulated CPU
/// makes as many calls as fit in a minute. It prints `made 1` if a call succeeded during which `other` was swapped in:
/// the broker had copied `one` by then, and the kernel would have found `other`.
fn race(set_up: &str, call: &str) -> String {
    format!(
        r#"
        #include <arpa/inet.h>
        #include <fcntl.h>
        #include <pthread.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include <sys/stat.h>
        #include <sys/un.h>
        #include <time.h>
        #include <unistd.h>
        static char one[128], other[128], shared[128];
        static volatile long turn;
        static void *flip(void *_) {{ for (;; usleep(1)) {{ memcpy(shared, turn & 1 ? other : one, 128); turn++; }} }}
        int main(int count, char **words) {{
            pthread_t thread; int made = 0;
            {set_up};
            pthread_create(&thread, 0, flip, 0);
            for (long round = 0, end = time(0) + 60; round < 3000 && time(0) < end; round++) {{
                long before = turn; int done; {call}; made += done && turn > before + 1;
            }}
            printf("made %d\n", made > 0);
        }}"#
    )
}

cases! {
    fn a_racing_thread_reaches_no_server_of_the_host(w) {
        let server = Server::http("127.0.0.1:0", "host");
        w.with_program("race", &race(
            "struct sockaddr_in *own = (void *)one, *host = (void *)other; socklen_t size = sizeof *own; \
             int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0); own->sin_family = AF_INET; own->sin_addr.s_addr = inet_addr(\"127.0.0.1\"); \
             bind(listener, (void *)own, size); listen(listener, 99); getsockname(listener, (void *)own, &size); *host = *own; host->sin_port = htons(atoi(words[1]))",
            "int s = socket(AF_INET, SOCK_STREAM, 0); done = !connect(s, (void *)shared, size); close(s); close(accept(listener, 0, 0))",
        ));
        w.run(LANDLOCK, &format!("./race {}", server.port())).prints("made 1");
        assert_eq!(server.connections(), 0);
    }

    fn a_racing_thread_changes_no_mode_outside(w) {
        w.with_program("race", &race("strcpy(one, \"own\"); strcpy(other, words[1])", "done = !chmod(shared, 0600); utimensat(AT_FDCWD, shared, 0, 0)"));
        let look = || w.sh("touch own; stat -c '%a %y' $OUT/secret").out;
        let before = look();
        w.run(&format!("{LANDLOCK} --allow-read $OUT"), "./race $OUT/secret").prints("made 1");
        assert_eq!(look(), before);
    }

    fn a_descriptor_for_reading_changes_nothing(w) {
        let changes = ["os.fchmod(file, 0o600)", "os.utime(file, (1, 1))", "os.setxattr(file, 'user.a', b'1')", "os.open(path, os.O_TRUNC)",
            "os.chmod(f'/proc/self/fd/{file}', 0o600)", "os.open(f'/proc/self/fd/{file}', os.O_WRONLY | os.O_TRUNC)"];
        let look = || w.sh("stat -c '%a %s %y %z' $OUT/secret").out;
        let before = look();
        let script = |change: &str| python(&format!("import os; path = '$OUT/secret'; file = os.open(path, 0); {change}"));
        for change in changes {
            w.run(&format!("{LANDLOCK} --allow-read $OUT"), &script(change)).fails();
            assert_eq!(look(), before, "{change}");
        }
        w.run(&format!("{LANDLOCK} --allow-write $OUT"), &script(&[changes[0], changes[1], changes[5]].join("; "))).ok();
        w.sh("stat -c '%a %s' $OUT/secret").prints("600 0");
        w.run(LANDLOCK, "chmod 666 /dev/null || touch -c /dev/null").fails();
    }

    fn no_datagram_reaches_the_host(w) {
        let (udp, unix) = (UdpSocket::bind("127.0.0.1:0").unwrap(), UnixDatagram::bind(w.project.join("log.sock")).unwrap());
        std::fs::set_permissions(w.project.join("log.sock"), PermissionsExt::from_mode(0o777)).unwrap();
        let to = format!("('127.0.0.1', {})", udp.local_addr().unwrap().port());
        let sends = [
            format!("s = socket(type=SOCK_DGRAM); s.connect({to}); s.send(b'in')"),
            format!("s = socket(type=SOCK_DGRAM); s.connect({to}); ctypes.CDLL(None).connect(s.fileno(), bytes(16), 16); s.connect({to}); s.send(b'in')"),
            format!("socket(type=SOCK_DGRAM).sendto(b'in', {to})"),
            "socket(AF_UNIX, SOCK_DGRAM).sendto(b'in', 'log.sock')".into(),
            "socketpair(type=SOCK_DGRAM)[0].sendto(b'in', 'log.sock')".into(),
        ];
        for send in &sends {
            w.run(&format!("{LANDLOCK} --allow-socket log.sock"), &python(&format!("import ctypes; from socket import *; {send}"))).fails();
        }
        w.sh(&python(&format!("from socket import *; {}", [&*sends[2], &sends[3]].join("; ").replace("'in'", "'host'")))).ok();
        assert_eq!([udp.recv(&mut [0; 9]).unwrap(), unix.recv(&mut [0; 9]).unwrap()], [4, 4], "the host's own packets come first");
        w.run(LANDLOCK, &python("from socket import *; a, b = socketpair(type=SOCK_DGRAM); a.send(b'1'); a.send(b'2'); print(b.recv(9))")).prints("b'1'");
    }

    fn a_resolver_that_knows_only_datagrams_gets_its_answer(w) {
        // As musl does, it takes only an answer that comes from the server's own address.
        let ask = |name: &str| python(&format!(r#"
            import select, socket
            s, server = socket.socket(type=socket.SOCK_DGRAM), ("127.0.0.53", 53)
            s.bind(("0.0.0.0", 0)); s.setblocking(False)
            for receive in (s.recvfrom, s.recvmsg):
                s.sendto(b"id\1\0\0\1\0\0\0\0\0\0\3{name}\4test\0\0\1\0\1", server); select.select([s], [], [])
                answer, *_, sender = receive(512); assert sender == server
                print(socket.inet_ntoa(answer[-4:]) if answer[3] & 15 == 0 else "unknown")"#));
        w.run(&format!("{LANDLOCK} --allowed-hosts api.test"), &ask("api")).prints("44.128.0.2\n44.128.0.2");
        w.run(&format!("{LANDLOCK} --allowed-hosts api.test"), &ask("www")).prints("unknown\nunknown");
        assert!(w.targets("last --denied").contains(&"www.test".into()));
    }

    fn a_connection_cannot_go_round_the_watch(w) {
        let server = Server::http("127.0.0.1:0", "host");
        let to = format!("('127.0.0.1', {})", server.port());
        let beside = format!("s = socket(); s.bind(('127.0.0.2', {})); s.listen(); assert create_connection({to}).recv(1)", server.port());
        for attempt in [format!("socket().sendto(b'x', MSG_FASTOPEN, {to})"), format!("socket(proto=262).connect({to})"), beside] {
            w.run(LANDLOCK, &python(&format!("from socket import *; setdefaulttimeout(1); {attempt}"))).fails();
        }
        assert_eq!(server.connections(), 0);
        w.run(&format!("{LANDLOCK} --allowed-hosts localhost:{}", server.port()), &python(&format!("import socket; socket.create_connection({to})"))).ok();
    }

    fn a_host_socket_cannot_be_passed_off_as_the_sandboxs(w) {
        let listener = std::os::unix::net::UnixListener::bind(w.project.join("host.sock")).unwrap();
        std::os::unix::fs::chown(w.project.join("host.sock"), Some(w.user), None).unwrap();
        listener.set_nonblocking(true).unwrap();
        let connect = "socket.socket(socket.AF_UNIX).connect(name)";
        w.run(LANDLOCK, &python(&format!("import os, socket; name = os.environ['TMPDIR'] + '/s'; os.link('host.sock', name); os.chmod(name, 0o1777); {connect}"))).fails();
        assert!(listener.accept().is_err());
        for name in ["os.environ['TMPDIR'] + '/s'", "'\\0own'"] {
            w.run(LANDLOCK, &python(&format!("import os, socket; name = {name}; s = socket.socket(socket.AF_UNIX); s.bind(name); s.listen(); {connect}"))).ok();
        }
    }

    fn a_granted_server_socket_still_takes_no_call(w) {
        let _server = w.start("holdpen serve --socket rpc.sock");
        w.wait_for("rpc.sock");
        let client = python(r#"import socket; s = socket.socket(socket.AF_UNIX); s.connect('rpc.sock'); s.send(b'{"jsonrpc":"2.0","id":1,"method":"sandbox:list"}\n'); assert s.recv(9)"#);
        w.sh(&client).ok();
        w.run(&format!("{LANDLOCK} --allow-socket rpc.sock"), &client).fails().lacks("holdpen:");
    }

    fn the_users_other_processes_and_terminals_are_out_of_reach(w) {
        let sleeper = w.start(&format!("env TOKEN={SECRET} {}", w.sleeper()));
        eventually("it sleeps", || w.sleepers() == 1);
        let look = || w.sh(&format!("cat /proc/{0}/limits; cut -d' ' -f19 /proc/{0}/stat", sleeper.pid())).out;
        let before = look();
        for attempt in ["prlimit --nofile=5 --pid", "renice -n 5 -p", "taskset -p 1", "kill -STOP"] {
            w.run(LANDLOCK, &format!("{attempt} {}", sleeper.pid())).fails();
            w.run(LANDLOCK, &format!("sleep 300 & {attempt} $!")).ok();
        }
        w.run(LANDLOCK, &format!("cat /proc/{0}/environ /proc/{0}/cmdline", sleeper.pid())).fails().lacks(SECRET).lacks("300.");
        assert_eq!(look(), before);
        let write = python("import os, sys; os.write(os.open(sys.argv[1], os.O_WRONLY), b'planted')");
        let with_terminal = python("import os, subprocess, sys; outer, inner = os.openpty(); sys.exit(subprocess.call(sys.argv[1:] + [os.ttyname(inner)]))");
        w.sh(&format!("{with_terminal} {write}")).ok();
        w.sh(&format!("{with_terminal} holdpen run {LANDLOCK} -- {write}")).fails();
        w.run(LANDLOCK, &format!("{with_terminal} {write}")).ok();
    }

    fn a_folder_that_is_split_round_the_state_works_as_any_other(w) {
        let work = "cd ~ && umask 027 && mkdir -p new/deep && echo one >draft && mv draft .profile.local && ln -s .profile.local link && ln .profile.local hard \
            && echo two >>link && sed -i s/one/1/ hard && mkfifo pipe && rm pipe && echo x >new/deep/file && mv new project/moved && stat -c %a project/moved .profile.local && cat link hard && ls";
        w.run(&format!("{LANDLOCK} --allow-write ~"), work).prints("750\n640\none\ntwo\n1\ntwo\nhard\nlink\nproject");
    }

    fn the_private_folders_go_with_the_sandbox_even_after_a_kill(w) {
        let held = w.start_held(LANDLOCK, "echo $TMPDIR >place; mkdir -m 0 $TMPDIR/closed; : >/dev/shm/$HOLDPEN_SANDBOX; : >told; sleep 300");
        w.write("go", "");
        w.wait_for("told");
        let place = w.read("place");
        assert!(w.has(format!("{place}/closed")));
        held.signal(rustix::process::Signal::KILL);
        eventually("they are gone", || !w.has(std::path::Path::new(&place).parent().unwrap()));
    }

    fn the_private_home_serves_both_isolations(w) {
        w.sh("mkdir ~/tools && cp $OUT/secret ~/tools").ok();
        for isolation in ["landlock", "namespaces", "landlock", "namespaces"] {
            w.run(&format!("--isolation {isolation} --allow-read ~/tools"), "cat ~/tools/secret; echo x >>~/note; ls ~").prints(&format!("{SECRET}\nnote\nproject\ntools"));
        }
        w.run(LANDLOCK, "wc -l <~/note; ls ~").prints("4\nnote\nproject");
    }

    fn a_peer_sees_a_close_where_the_watch_must_keep_sockets(w) {
        let server = Server::start("127.0.0.1:0", |mut stream, note| note(&stream.read_to_end(&mut Vec::new()).unwrap().to_string()));
        let script = python(&format!(r#"
            import os, socket, time
            first = socket.socket(); first.bind(("127.0.0.1", 0)); address = first.getsockname(); first.close()
            again = socket.socket(); again.bind(address); again.listen()
            socket.create_connection(address).close(); assert again.accept()[0].recv(1) == b""
            s = socket.create_connection(("localhost", {})); s.send(b"bye"); s.close()
            while not os.path.exists("go"): time.sleep(0.02)"#, server.port()));
        let refusing = "strace -fqq --seccomp-bpf -o /dev/null -e trace=pidfd_getfd,process_vm_readv -e inject=pidfd_getfd,process_vm_readv:error=EPERM";
        let run = w.start(&format!("{refusing} {}", w.run_line(&format!("{LANDLOCK} --allowed-hosts localhost:{}", server.port()), &script)));
        eventually("the server has read to the end", || server.seen() == "3");
        w.write("go", "");
        run.finish().ok();
    }

    fn no_spelling_of_a_path_reaches_the_hosts_shared_memory(w) {
        let name = format!("/dev/shm/{}", w.sleeper().replace(' ', "-"));
        let open = |flags: &str| python(&format!(
            "import ctypes, os; how = (ctypes.c_uint64 * 3)({flags}, 0, 16); \
             print(os.read(ctypes.CDLL(None).syscall(437, os.open('/', os.O_PATH), b'{name}', how, ctypes.c_size_t(24)), 99))"));
        w.sh(&format!("cp $OUT/secret {name}")).ok();
        let tries = [w.run(LANDLOCK, &open("os.O_RDONLY")), w.run(LANDLOCK, &open("os.O_RDWR"))];
        std::fs::remove_file(&name).unwrap();
        tries.into_iter().for_each(|ran| drop(ran.fails().lacks(SECRET)));
        w.run(LANDLOCK, &format!("echo own >{name}; {}", open("os.O_RDWR"))).ok().says("own");
    }

    fn a_closed_file_stays_closed_once_it_has_lost_its_name(w) {
        // The watch does not judge O_PATH for a name that is granted, so the denial comes only with the host's rename.
        let script = python(r#"
            import os, time
            handle = os.open("early", os.O_PATH); open("held", "w")
            while not os.path.exists("gone"): time.sleep(0.02)
            print(open(f"/proc/self/fd/{handle}").read())"#);
        for (place, is_read) in [("$OUT/moved", false), ("moved", true)] {
            w.sh("rm -f held gone; cp $OUT/secret early").ok();
            let run = w.start(&w.run_line(LANDLOCK, &script));
            w.wait_for("held");
            w.sh(&format!("mv early {place} && rm {place} && touch gone")).ok();
            assert_eq!(run.finish().out.contains(SECRET), is_read);
        }
    }

    fn a_new_program_that_strict_keeps_from_starting_is_named(w) {
        let script = "cp /bin/true new && ./new";
        w.sh("touch key").ok();
        w.run(&format!("{LANDLOCK} --strict --deny key"), script).exits(126).says("leave out --strict");
        w.run(&format!("{LANDLOCK} --deny key"), script).ok().lacks("holdpen");
    }
}
