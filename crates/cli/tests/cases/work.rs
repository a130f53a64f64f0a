//! What ordinary programs need of the machine round them.

use crate::support::python;

cases! {
    fn python_and_node_use_processes_and_threads(w) {
        w.run("", &python("
            import asyncio, multiprocessing, time
            with multiprocessing.Pool(2) as pool, multiprocessing.Manager() as manager:
                print(manager.list(pool.map(abs, [-1, -2])))
            asyncio.run(asyncio.to_thread(time.sleep, 1))
        ")).prints("[1, 2]");
        w.sh(r#"holdpen run -- node -p 'child_process.execFileSync("echo", ["hi"]).toString()'"#).prints("hi");
    }

    fn temporary_files_and_sockets_stay_inside(w) {
        let made = w.run("", &format!("name=$(mktemp) && echo $name && {} $name.sock", python(r#"
            import socket, sys
            unix = socket.socket(socket.AF_UNIX); unix.bind(sys.argv[1]); unix.listen()
            socket.socket(socket.AF_UNIX).connect(sys.argv[1])
            tcp = socket.create_server(("127.0.0.1", 0)); socket.create_connection(tcp.getsockname())
            udp = socket.socket(type=socket.SOCK_DGRAM); udp.bind(("127.0.0.1", 0))
            udp.sendto(b"x", udp.getsockname()); assert udp.recv(1) == b"x"
            assert (1, "lo") in socket.if_nameindex()
        "#))).ok();
        let name = made.out.trim();
        assert!(name.starts_with("/tmp/") && !w.has(name) && !w.has(format!("{name}.sock")));
    }

    fn proc_devices_and_the_users_name_are_there(w) {
        w.run("", "grep -c stack /proc/self/maps; echo out >/dev/stdout; echo in | cat /dev/stdin").prints("1\nout\nin");
        w.run("", &python("import os; print(os.ttyname(os.openpty()[1]))")).prints("/dev/pts/0");
        w.run("", "whoami").prints(if w.user == 0 { "root" } else { "tester" });
        w.sh("holdpen run -- ssh -G x").ok().says("hostname x").lacks("holdpen:");
    }

    fn renames_and_hard_links_cross_folders(w) {
        w.with_repository();
        w.sh("mkdir -p a/folder b .vscode && touch a/file .vscode/tasks.json").ok();
        w.run("", &python(r#"
            import os
            os.rename("a/file", "b/file"); os.rename("a/folder", "b/folder")
            os.link("b/file", ".git/linked"); os.rename(".git/linked", ".vscode/linked")
        "#)).ok();
        assert!(w.has("b/folder") && w.has(".vscode/linked"));
    }

    fn the_projects_listing_never_changes(w) {
        w.with_repository();
        let list = || w.sh("find . ! -name ready | sort").out;
        let before = list();
        let held = w.start_held("--deny absent,'**/*.pem',src", "true");
        assert_eq!(list(), before);
        held.signal(rustix::process::Signal::KILL);
        held.finish();
        assert_eq!(list(), before);
    }

    fn links_and_odd_names_work(w) {
        w.with_repository();
        w.sh("echo : >hook && ln -s ../../hook .git/hooks/post-commit && ln -s $OUT/secret .bashrc \
              && ln -s gone .envrc && ln -s project ~/alias && mv ~/.gitconfig $OUT && ln -s $OUT/.gitconfig ~").ok();
        w.sh(&format!("cd ~/alias && {}", w.run_line("", "pwd && git commit -q --allow-empty -m two")))
            .prints(w.home.join("alias").to_str().unwrap());
        w.run("", "echo evil >>hook").fails();
        assert_eq!(w.read("hook"), ":");
        for name in ["a b", "a,b", "项目", r"\377\376"] {
            let script = format!(
                "name=$(printf '{name}'); mkdir ~/\"$name\" $OUT/\"$name\" && cd ~/\"$name\" \
                 && holdpen run --allow-write $OUT/\"$name\" -- touch here $OUT/\"$name\"/there \
                 && ls . $OUT/\"$name\""
            );
            w.sh(&script).ok().says("here\n").says("there\n");
        }
    }

    fn arguments_arrive_byte_for_byte(w) {
        let words = r#"'a!b' "it's" '"q"' "$(printf 'x\ny\377')" '' -- --json '$HOME' '*'"#;
        let show = format!("printf '[%s]' {words} | od -c");
        let expected = w.sh(&show).out;
        w.sh("holdpen create box").ok();
        w.sh(&format!("holdpen run -- {show}")).prints(expected.trim_end());
        w.sh(&format!("holdpen exec box -- {show}")).prints(expected.trim_end());
    }

    fn streams_carry_binary_data_to_a_slow_reader(w) {
        let hash = w.sh("head -c 64M /dev/urandom >$OUT/data && sha256sum <$OUT/data").out;
        w.sh("holdpen create box").ok();
        for start in ["run", "exec box"] {
            w.sh(&format!("cat $OUT/data | holdpen {start} -- cat | (sleep 1; sha256sum)")).prints(hash.trim());
        }
        w.sh("holdpen run -- sha256sum <$OUT/data").prints(hash.trim());
    }

    fn input_that_a_command_leaves_stays_for_the_next(w) {
        w.sh("seq 3 | while read n; do holdpen run -- echo $n; done").prints("1\n2\n3");
        w.sh("seq 3 >list; { holdpen run -- sh -c 'read a'; cat; } <list").prints("2\n3");
    }

    fn both_outputs_keep_their_order_and_their_place(w) {
        w.sh(&format!("{} 2>&1", w.run_line("", "echo 1; echo 2 >&2; echo 3"))).prints("1\n2\n3");
        assert_eq!(w.run("", "echo 1; echo 2 >&2").prints("1").err, "2\n");
        w.sh("holdpen run -- yes | head -1").prints("y");
    }

    fn a_thousand_pipelines_finish_under_full_audit(w) {
        let script = "i=0; while [ $i -lt 1000 ]; do echo $i | cat 2>/dev/null | cat >>all || exit; i=$((i+1)); done";
        assert_eq!(w.run("--audit full", script).ok().err, "");
        w.sh("wc -l <all").prints("1000");
    }

    fn odd_mounts_do_not_stop_the_start(w) {
        let mounts = "mkdir $OUT/strict \"$OUT/a b\n\\\\c\" $OUT/gone; \
            mount -t tmpfs -o nosuid,nodev,noexec,noatime,mode=777 none $OUT/strict; \
            mount -t tmpfs '' \"$OUT/a b\n\\\\c\"; mount --bind $OUT/gone /mnt; rmdir $OUT/gone";
        w.with_mounts(mounts, &w.run_line("--allow-read $OUT --allow-write $OUT/strict", "cd $OUT/strict; : >f; ls"))
            .prints("f");
    }
}
