//! Which isolation a sandbox gets, and hosts that lack a feature. strace makes the calls fail as those hosts do.

use crate::support::{World, python};

fn faking(fault: &str) -> String {
    let call = fault.split(':').next().unwrap();
    format!("strace -f -o $OUT/trace -e trace={call} -e inject={fault}")
}

/// The supervisor is stopped within the line, since strace waits for it.
fn isolation_of_box(w: &World, prefix: &str) -> crate::support::Ran {
    w.sh(&format!("{prefix} sh -c 'holdpen exec box --json -- true; status=$?; holdpen stop box >/dev/null; exit $status'"))
}

cases! {
    fn auto_falls_back_only_where_namespaces_are_unavailable(w) {
        for lasting in ["unshare:error=EPERM", "unshare:error=ENOSYS", "pivot_root:error=EINVAL"] {
            assert_eq!(w.sh(&format!("{} holdpen run --json -- true", faking(lasting))).ok().json()["isolation"], "landlock", "{lasting}");
        }
        for passing in ["unshare:error=ENOMEM", "unshare:error=ENOSPC", "mount:error=ENOMEM"] {
            w.sh(&format!("{} holdpen run -- touch ran", faking(passing))).exits(125).says("try again");
            assert!(!w.has("ran"));
        }
    }

    fn a_stored_sandbox_keeps_its_isolation(w) {
        let blocked = faking("unshare:error=EPERM");
        w.sh("holdpen create box").ok();
        assert_eq!(isolation_of_box(w, "").ok().json()["isolation"], "namespaces");
        isolation_of_box(w, &blocked).fails().says("keeps the isolation namespaces");
        assert_eq!(isolation_of_box(w, "").ok().json()["isolation"], "namespaces");

        w.sh(&format!("holdpen destroy box && {blocked} sh -c 'holdpen create box; holdpen stop box'")).ok();
        assert_eq!(isolation_of_box(w, &blocked).ok().json()["isolation"], "landlock");
        assert_eq!(isolation_of_box(w, "").ok().json()["isolation"], "landlock");
    }

    fn without_killable_waits_no_brokered_call_runs_twice(w) {
        w.with_program("old-kernel", include_str!("support/old_kernel.c"));
        // A signal that arrives while the broker works makes the kernel restart the call, which would find its own result.
        let storm = python(r#"
            import os, signal
            signal.signal(signal.SIGALRM, lambda *_: None); signal.siginterrupt(signal.SIGALRM, False)
            signal.setitimer(signal.ITIMER_REAL, 0.001, 0.0011)
            for n in range(300):
                os.mkdir(f"d{n}"); os.rename(f"d{n}", f"e{n}"); os.rmdir(f"e{n}")
                file = os.open(f"f{n}", os.O_CREAT | os.O_EXCL | os.O_WRONLY); os.write(file, b"x"); os.close(file)
            signal.setitimer(signal.ITIMER_REAL, 0)"#);
        w.sh("touch key").ok();
        for isolation in ["landlock", "namespaces"] {
            w.sh(&format!("./old-kernel {} && cat f* | wc -c && rm f*", w.run_line(&format!("--isolation {isolation} --deny key --monitor off"), &storm))).prints("300");
        }
        let checks = w.sh("./old-kernel holdpen doctor --json").ok().json();
        let check = checks["checks"].as_array().unwrap().iter().find(|check| check["name"] == "uninterrupted calls").unwrap();
        assert_eq!((&checks["ok"], &check["ok"]), (&true.into(), &false.into()));
    }

    fn doctor_finds_a_rule_that_grants_nothing(w) {
        w.sh("holdpen doctor").ok().says("read and wrote");
        w.sh(&format!("{} holdpen doctor", faking("landlock_add_rule:retval=0"))).fails().says("trial run");
    }

    fn doctor_sends_no_kernel_to_a_docker_that_fails_too(w) {
        let without = |calls: &str| w.sh(&format!("{} holdpen doctor", faking(&format!("{calls}:error=ENOSYS")))).fails().says("linux-generic-hwe-22.04");
        without("landlock_create_ruleset").says("only docker works");
        without("landlock_create_ruleset,seccomp").lacks("docker works");
    }
}
