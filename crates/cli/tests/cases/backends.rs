//! Choosing a backend, and what is said where it cannot be had. None of these needs one to be installed.

use crate::support::World;

fn leaves_nothing(w: &World) {
    w.sh("ls $STATE/sandboxes 2>/dev/null; holdpen list --json").prints("[]");
    assert!(!w.has("started"));
}

cases! {
    fn a_backend_that_is_not_installed_is_never_replaced_by_another(w) {
        for backend in ["docker", "firejail", "wsl"] {
            let only_ours = "PATH=$(dirname $(command -v holdpen))";
            w.sh(&format!("{only_ours}; holdpen create box --backend {backend}")).exits(1).says("is not on PATH").says("available here: --backend native");
            w.sh(&format!("{only_ours}; holdpen run --backend {backend} -- /bin/touch started")).exits(125);
        }
        leaves_nothing(w);
    }

    fn a_launcher_that_a_command_could_have_planted_is_not_run(w) {
        w.sh("mkdir bin && printf '#!/bin/sh\\n: >%s/started\\n' $PWD >bin/firejail && chmod +x bin/firejail && cp -r bin $OUT").ok();
        let run = |folder: &str| w.sh(&format!("PATH={folder}/bin:$(dirname $(command -v holdpen)); holdpen run --backend firejail -- /bin/true"));
        run("$PWD").exits(125).says("outside the writable grants");
        assert!(!w.has("started"));
        run("$OUT").exits(125).says("could not start the engine");
        assert!(w.has("started"));
    }

    fn wsl_names_the_distributions_that_it_has(w) {
        w.with_wsl("");
        w.sh("holdpen create box --backend wsl").exits(1).says("wsl --install").says("--backend native");
        w.with_wsl("Ubuntu Débian");
        w.sh("WSL_UTF8=1 holdpen create box --backend wsl --distribution Arch").exits(1).says("choose from Ubuntu, Débian");
        leaves_nothing(w);
        assert_eq!(w.sh("holdpen create box --backend wsl --distribution Débian --json").ok().json()["settings"]["placement"]["distribution"], "Débian");
        w.exec("box", "echo $PATH").ok().lacks("/mnt/c");
        w.sh("holdpen stop box").ok();
        w.with_wsl("Ubuntu");
        w.exec("box", "true").exits(125).says("There is no distribution with the supplied name");
    }

    fn a_kernel_without_landlock_starts_nothing(w) {
        let without = "strace -fqq -o /dev/null -e trace=landlock_create_ruleset -e inject=landlock_create_ruleset:error=ENOSYS holdpen";
        for isolation in ["auto", "landlock"] {
            w.sh(&format!("{without} run --isolation {isolation} -- touch started")).exits(125).says("lacks Landlock").says("docker");
            w.sh(&format!("{without} create box --isolation {isolation}")).exits(1).says("lsm=");
        }
        leaves_nothing(w);
        w.sh(&format!("{without} run --backend none -- touch started")).ok().says("no wall");
    }

    fn auto_takes_landlock_where_namespaces_can_be_made_but_not_used(w) {
        // So it is under Ubuntu's AppArmor rule.
        let restricted = "strace -fqq -o /dev/null -e trace=mount -e inject=mount:error=EACCES holdpen";
        let result = w.sh(&format!("{restricted} run --json --allowed-hosts api.test -- cat $OUT/secret")).ok().json();
        assert_eq!((&result["isolation"], &result["exitCode"]), (&"landlock".into(), &1.into()));
        w.sh(&format!("{restricted} run --isolation namespaces -- touch started")).exits(125).says("--isolation auto");
        assert!(!w.has("started"));
    }

    fn the_command_never_starts_when_a_step_of_landlock_isolation_fails(w) {
        for (call, nth) in [("landlock_restrict_self", 1), ("landlock_add_rule", 3), ("seccomp", 1), ("capset", 1)] {
            let failing = format!("strace -fqq -o /dev/null -e trace={call} -e inject={call}:error=EIO:when={nth}");
            w.sh(&format!("{failing} holdpen run --isolation landlock -- touch started")).exits(125);
            assert!(!w.has("started"), "{call}");
        }
    }

    fn settings_that_would_not_be_heeded_are_refused(w) {
        for (flags, words) in [
            ("--image alpine", "--backend docker"),
            ("--backend docker --isolation namespaces", "leave out --isolation"),
            ("--backend docker --image=--privileged", "starts with `-`"),
            ("--backend none --deny .env", "no wall"),
            ("--backend none --profile npm", "no wall"),
            ("--backend none --strict", "no wall"),
            ("--backend firejail --firejail-profile absent", "not a file"),
        ] {
            w.run(flags, "touch started").exits(125).says(words);
        }
        w.run("--backend dokcer", "touch started").exits(2).says("did you mean `docker`");
        leaves_nothing(w);
        w.sh("holdpen create box --backend none --env CI && holdpen list && holdpen info box").ok().says("no wall").lacks("fileSystem");
        w.sh("holdpen allow box --deny $OUT").exits(1).says("no wall");
        w.sh("holdpen allow box --backend native").exits(1).says("stays where it was made");
        assert_eq!(w.sh("holdpen why box file:read $OUT/secret --json").ok().json()["allowed"], true);
    }

    fn doctor_prints_an_apparmor_profile_for_this_program(w) {
        w.sh("holdpen doctor --apparmor-profile").ok().says(&format!("profile holdpen \"{}", w.home.with_file_name("bin").display())).says("userns,");
    }

    fn an_engine_that_is_lost_is_replaced_and_its_command_not_repeated(w) {
        w.with_wsl("Ubuntu");
        let root = w.sh("holdpen create box --backend wsl --json").ok().json()["rootPath"].as_str().unwrap().to_owned();
        let exec = w.start(&format!("holdpen exec box -- sh -c 'echo once >>runs; exec {}'", w.sleeper()));
        crate::support::eventually("it sleeps", || w.sleepers() == 1);
        w.sh("kill -9 $(pgrep -f \"^$(command -v holdpen) __engine\")").ok();
        exec.finish().exits(125).says("lost");
        w.exec("box", "cat runs").prints("once");
        assert_eq!((w.sleepers(), w.read(format!("{root}/runs"))), (0, "once".into()));
        w.sh("holdpen audit verify").ok();
    }
}
