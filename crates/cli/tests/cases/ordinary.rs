//! What programs take for granted. `scripts/test-tools` has the real tools.

use crate::support::{ISOLATIONS, World, eventually, python};

/// Runs the script where `/dev` also has stand-ins for GPUs, which are all the device `zero`.
fn with_gpus(w: &World, script: &str) -> crate::support::Ran {
    let devices = "mkdir -p $OUT/dev && mount -t tmpfs none $OUT/dev && cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty $OUT/dev \
        && mkdir $OUT/dev/dri $OUT/dev/shm && for name in nvidia0 nvidiactl dri/renderD128 other; do mknod -m 666 $OUT/dev/$name c 1 5; done \
        && mount --bind $OUT/dev /dev";
    w.with_mounts(devices, script)
}

cases! {
    fn a_childs_end_interrupts_no_call(w) {
        w.sh("touch a.txt b.txt").ok();
        let globs = "for round in $(seq 400); do /bin/true & set -- *.txt; [ $# = 2 ] || exit 1; done";
        let alarm = python("import os, signal; signal.signal(signal.SIGALRM, lambda *_: os._exit(0)); signal.alarm(1); os.read(os.pipe()[0], 1)");
        for isolation in ISOLATIONS {
            w.run(&format!("{isolation} --monitor off"), &format!("{globs}; {alarm}")).ok();
        }
    }

    fn the_users_shell_name_and_terminal_come_along(w) {
        w.sh("printf 'xterm-own|a terminal,\\n\\tuse=xterm-256color,\\n' >own.ti && mkdir $OUT/terminfo && tic -x -o $OUT/terminfo own.ti").ok();
        let script = "echo $SHELL $USER $LOGNAME; getent passwd $(id -u) | cut -d: -f7; tput colors";
        for isolation in ISOLATIONS {
            w.sh(&format!("SHELL=/bin/bash LOGNAME=tester TERM=xterm-own TERMINFO=$OUT/terminfo {}", w.run_line(isolation, script))).prints("/bin/bash tester tester\n/bin/bash\n256");
        }
    }

    fn a_tool_has_the_version_that_it_has_outside(w) {
        w.sh("mkdir -p ~/bin $OUT/tool/bin ~/.config/mise && printf '#!/bin/sh\\necho own' >$OUT/tool/bin/make && chmod +x $OUT/tool/bin/make \
              && ln -s $OUT/tool/bin/make ~/bin && echo 3.99 >~/.python-version \
              && printf '[tools]\\nnode = \"99\"\\n[env]\\nKEY = \"hidden\"\\n' >~/.config/mise/config.toml").ok();
        let script = "make; cat ../.python-version ~/.config/mise/config.toml; echo $PYENV_VERSION";
        for isolation in ISOLATIONS {
            w.sh(&format!("PATH=~/bin:$PATH PYENV_VERSION=3.98 {}", w.run_line(isolation, script))).prints("own\n3.99\n[tools]\nnode = \"99\"\n3.98");
        }
    }

    fn system_v_objects_are_the_sandboxs_own_and_go_with_it(w) {
        let theirs = w.sh("ipcmk -M 4096 -p 600 | grep -o '[0-9]*$'").ok().out;
        let own = python(r#"
            import ctypes
            c = ctypes.CDLL(None); c.shmat.restype = ctypes.c_void_p
            first = c.shmget(77, 12345, 0o3600); ctypes.memmove(c.shmat(first, None, 0), b"text", 4)
            print(c.shmget(77, 12345, 0o3600), c.shmget(78, 1, 0), ctypes.string_at(c.shmat(c.shmget(77, 0, 0), None, 0)))"#);
        let work = format!("! ipcrm -m {} 2>&- && ipcrm -s $(ipcmk -S 2 | grep -o '[0-9]*$') -q $(ipcmk -Q | grep -o '[0-9]*$') && {own}", theirs.trim());
        let runs = ISOLATIONS.map(|isolation| w.run(isolation, &work));
        w.sh(&format!("ipcrm -m {}", theirs.trim())).ok();
        runs.into_iter().for_each(|ran| drop(ran.prints("-1 -1 b'text'")));
        eventually("its segment is gone", || !w.sh("ipcs -m").out.contains(" 12345 "));
    }

    fn a_resolver_that_connects_its_socket_gets_its_answer(w) {
        let ask = "node -e 'require(\"dns\").resolve4(\"api.test\", (error, found) => console.log(error?.code ?? found.length))'";
        let by_hand = python(r#"
            import socket
            s = socket.socket(type=socket.SOCK_DGRAM); s.connect(("127.0.0.53", 53)); assert s.getpeername() == ("127.0.0.53", 53)
            s.send(b"id\1\0\0\1\0\0\0\0\0\0\3api\4test\0\0\1\0\1"); print(s.recv(512)[3] & 15)"#);
        for isolation in ISOLATIONS {
            w.run(&format!("{isolation} --allowed-hosts api.test"), &format!("{ask}; {by_hand}")).prints("1\n0");
            w.run(isolation, &format!("{ask}; {by_hand}")).prints("ENOTFOUND\n3");
        }
    }

    fn a_published_server_sees_the_port_that_it_asked_for(w) {
        for isolation in ISOLATIONS {
            let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let serve = python(&format!("import socket; s = socket.create_server(('127.0.0.1', {port})); print(s.getsockname()[1]); socket.create_connection(s.getsockname())"));
            w.run(&format!("{isolation} --publish {port}"), &serve).prints(&port.to_string());
        }
    }

    fn the_leak_sanitizer_works_and_a_debugger_gets_its_hint(w) {
        w.write("leak.c", "#include <stdlib.h>\nint main(int count, char **words) { for (; count > 1; count--) *(volatile char *)malloc(9) = 0; }");
        w.sh("cc -fsanitize=address -o leak leak.c").ok();
        for isolation in ISOLATIONS {
            w.run(isolation, "./leak").ok().lacks("holdpen");
            w.run(isolation, "./leak 1 2 3").fails().says("detected memory leaks");
            w.run(&format!("{isolation} --deny-syscall ptrace"), "./leak").fails().says("System call denied: ptrace");
        }
    }

    fn a_device_or_a_gpu_opens_by_its_flag(w) {
        let read = |names: &str| format!("for name in {names}; do head -c 1 /dev/$name | wc -c; done | xargs; head -qc 0 /dev/nvidia0 /dev/other");
        for isolation in ISOLATIONS {
            let run = |flags: &str| with_gpus(w, &w.run_line(&format!("{isolation} {flags}"), &read("nvidia0 nvidiactl dri/renderD128 other")));
            run("").fails().says("0 0 0 0");
            run("--gpu").fails().says("1 1 1 0");
            run("--device /dev/other").fails().says("0 0 0 1");
            run("--gpu --device /dev/other").prints("1 1 1 1");
            with_gpus(w, &w.run_line(isolation, "cat /dev/nvidiactl")).fails().says("to allow it: --gpu");
        }
        w.run("--device /dev/null", "echo >/dev/null").ok().lacks("holdpen");
        w.run("--device $OUT/secret", "cat $OUT/secret").fails().says("no device is there");
    }

    fn a_virtual_environment_comes_without_its_token(w) {
        w.sh("mkdir $OUT/venv && echo kept >$OUT/venv/pyvenv.cfg && cp $OUT/secret $OUT/venv/pip.conf").ok();
        for isolation in ISOLATIONS {
            w.sh(&format!("VIRTUAL_ENV=$OUT/venv {}", w.run_line(isolation, "cat $VIRTUAL_ENV/*"))).prints("kept");
        }
    }
}
