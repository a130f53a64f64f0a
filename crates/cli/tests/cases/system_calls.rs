//! The seccomp allow-list, and the rules that narrow it.

use crate::support::python;

fn call(number: libc::c_long, arguments: &str) -> String {
    python(&format!(
        "import ctypes, errno; c = ctypes.CDLL(None, use_errno=True); \
         print('made' if c.syscall({number}, {arguments}) >= 0 else errno.errorcode[ctypes.get_errno()])"
    ))
}

cases! {
    fn without_exec_only_the_command_itself_starts(w) {
        w.sh("holdpen run --deny-syscall exec -- touch first").ok();
        w.run("--deny-syscall exec", "touch second").fails().says("System call denied: exec");
        assert!(w.has("first") && !w.has("second"));
        w.run("", "touch second").ok();
    }

    fn without_fork_threads_still_start(w) {
        let thread = python("import threading; threading.Thread(target=print, args=['thread']).start()");
        w.sh(&format!("holdpen run --deny-syscall fork -- {thread}")).prints("thread");
        w.run("--deny-syscall fork", "(: >forked); :").fails().says("System call denied: fork");
        assert!(!w.has("forked"));
        w.run("", "(: >forked); :").ok();
    }

    fn without_kill_no_other_process_is_signalled(w) {
        let script = "sleep 2 & kill $!; wait $!";
        w.run("--deny-syscall kill", script).ok();
        assert_eq!(w.targets("last --denied"), ["kill"]);
        w.run("", script).exits(143);
    }

    fn ptrace_is_off_unless_named(w) {
        w.sh("holdpen run -- strace -o trace true").fails().says("--allow-syscall ptrace");
        w.sh("holdpen run --allow-syscall ptrace -- strace -o trace true").ok();
        assert!(w.read("trace").contains("execve"));
        w.run("--allow-syscall ptrace", "strace -p $PPID").fails();
        w.run("--allow-syscall ptrace", "strace -p 1").fails();
    }

    fn a_denied_name_covers_its_newer_forms(w) {
        let script = python("import os; os.mkdir('made', dir_fd=os.open('.', 0))");
        w.run("--deny-syscall mkdir", &script).fails();
        assert!(!w.has("made"));
        w.run("", &script).ok();
    }

    fn calls_that_open_the_wall_are_refused_and_recorded(w) {
        for (name, number, arguments) in [
            ("unshare", libc::SYS_unshare, libc::CLONE_NEWUSER.to_string()),
            ("io_uring_setup", libc::SYS_io_uring_setup, "1, ctypes.create_string_buffer(120)".into()),
            ("keyctl", libc::SYS_keyctl, "0, -2, 1".into()),
            ("mount", libc::SYS_mount, "b'none', b'/tmp', b'tmpfs', 0, 0".into()),
            ("socket", libc::SYS_socket, format!("{}, 1, 0", libc::AF_VSOCK)),
            ("seccomp", libc::SYS_seccomp, "1, 8, 0".into()),
        ] {
            w.run("", &call(number, &arguments)).ok().lacks("made");
            assert_eq!(w.targets("last --denied"), [name]);
        }
        w.run("", &call(libc::SYS_unshare, &libc::CLONE_FILES.to_string())).prints("made");
        w.run("--allow-syscall mount", "touch started").exits(125).says("cannot be allowed");
        assert!(!w.has("started"));
    }

    fn why_says_what_the_filter_does(w) {
        for isolation in ["namespaces", "landlock"] {
            w.sh(&format!("holdpen create {isolation} --isolation {isolation}")).ok();
            for (name, number, arguments) in [
                ("shmget", libc::SYS_shmget, "0, 4096, 0o600"),
                ("openat2", libc::SYS_openat2, "-100, b'.', (ctypes.c_uint64 * 3)(), ctypes.c_size_t(24)"),
                ("unshare", libc::SYS_unshare, "0x10000000"),
                ("mkdirat", libc::SYS_mkdirat, "-100, b'made', 0o700"),
                ("keyctl", libc::SYS_keyctl, "0, -2, 1"),
            ] {
                let is_made = w.exec(isolation, &call(number, arguments)).ok().out == "made\n";
                assert_eq!(w.sh(&format!("holdpen why {isolation} system:call {name} --json")).json()["allowed"], is_made, "{name}, {isolation}");
                assert!(name != "openat2" || is_made);
            }
        }
    }

    fn a_list_that_looks_like_an_allow_list_names_what_stays_on(w) {
        w.write("policy.toml", "permissions.systemCalls.allowed = ['read', 'stat', 'exec']");
        w.sh("holdpen run --policy policy.toml -- mkdir made").ok().says("stay on").says("mkdir");
        w.write("policy.toml", "permissions.systemCalls.allowed = ['exec', 'fork']");
        w.sh("holdpen run --policy policy.toml -- rmdir made").ok().lacks("holdpen");
    }
}
