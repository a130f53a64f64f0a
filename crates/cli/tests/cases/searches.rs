//! A plain read goes on before it is logged. None may be lost or misnamed for that, and none that is refused may pass.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::rpc::Rpc;
use crate::support::{ISOLATIONS, SECRET, World, eventually, python};

fn make_tree(w: &World) -> BTreeSet<String> {
    w.sh("for n in $(seq 8); do mkdir -p tree/$n; (cd tree/$n; touch $(seq -f %g.txt 500)); done").ok();
    let files =
        |folder| (1..=500).map(move |file| format!("{}/tree/{folder}/{file}.txt", w.project_inside()));
    (1..=8).flat_map(files).collect()
}

/// Oldest first.
fn logged(w: &World, ending: &str) -> Vec<String> {
    let mut entries = w.log("last --limit 100000");
    entries.sort_by_key(|entry| entry["sequence"].as_i64());
    let targets = entries.iter().map(|entry| entry["target"].as_str().unwrap().to_owned());
    targets.filter(|target| target.ends_with(ending)).collect()
}

cases! {
    fn each_read_of_a_parallel_search_is_logged_once_and_before_the_next_write(w) {
        let files = make_tree(w);
        let search = python(r#"
            import os
            for number in range(1, 9):
                if os.fork() == 0:
                    top = f"tree/{number}"
                    folder = os.open(top, os.O_DIRECTORY)
                    for index, name in enumerate(os.listdir(top)):
                        path, start = [(name, folder), (f"./{top}//{name}", None), (os.path.abspath(f"{top}/{name}"), None)][index % 3]
                        os.close(os.open(path, os.O_NOFOLLOW * (index % 2), dir_fd=start))
                    os._exit(0)
            assert all(os.wait()[1] == 0 for _ in range(8))
            open("last.txt", "w")
        "#);
        for isolation in ISOLATIONS {
            w.run(isolation, &search).ok();
            let mut targets = logged(w, ".txt");
            targets.retain(|target| target.starts_with(w.project_inside()));
            assert!(targets.pop().unwrap().ends_with("/last.txt"));
            assert!(targets.len() == files.len() && targets.into_iter().collect::<BTreeSet<_>>() == files);
            w.sh("holdpen audit verify").ok();
        }
    }

    fn a_read_is_logged_while_its_command_does_nothing_more(w) {
        w.write("seen.txt", "line\n");
        let run = w.start(&w.run_line("", &python("import time; open('ready', 'w'); open('seen.txt'); time.sleep(200)")));
        w.wait_for("ready");
        eventually("the read is logged", || logged(w, "/seen.txt").len() == 1);
        run.signal(rustix::process::Signal::TERM);
        run.finish();
    }

    fn no_read_that_went_on_is_lost_when_the_log_passes_its_quota(w) {
        make_tree(w);
        let search = python("import glob, os\nfor path in glob.glob(os.path.abspath('tree/*/*')): open(path); print(path, flush=True)");
        let ran = w.run("--audit-size 150K", &search).exits(125).says("Quota exceeded");
        let (read, in_log): (Vec<&str>, BTreeSet<String>) = (ran.out.lines().collect(), logged(w, ".txt").into_iter().collect());
        assert!((100..4000).contains(&read.len()), "{}", read.len());
        assert_eq!(read.iter().find(|path| !in_log.contains(**path)), None);
    }

    fn a_descriptor_or_a_link_that_now_leads_to_a_denied_file_is_refused(w) {
        w.sh("mkdir open closed && echo plain >open/key && ln -s open way").ok();
        let reads = python(r#"
            import os
            def read(path, start=None):
                try: return os.read(os.open(path, 0, dir_fd=start), 99).decode().strip()
                except PermissionError: return "refused"
            one, other = os.open("open", 0), os.open("closed", 0)
            seen = [read("key", one), read("way/key")]
            os.dup2(other, one)
            os.chdir("open"); seen.append(read("key")); os.fchdir(other); seen.append(read("key")); os.chdir("..")
            print(*seen, read("key", one), read("late/key"))
        "#);
        for isolation in ISOLATIONS {
            // It does not exist at the start, so only the watch can refuse it.
            w.sh("rm -f closed/key late").ok();
            let run = w.start_held(&format!("{isolation} --deny closed/key"), &reads);
            w.sh("cp $OUT/secret closed/key; ln -s closed late; touch go").ok();
            run.finish().prints("plain plain plain refused refused refused").lacks(SECRET);
        }
    }

    fn lstat_follows_the_command_into_its_own_tmp(w) {
        let looks = python(r#"
            import os, shutil
            name, project = f"own-{os.getpid()}", os.open(".", 0)
            os.makedirs(f"/tmp/{name}/inner"); open(f"/tmp/{name}/inner/file", "w")
            os.chdir("/tmp"); tmp = os.open(".", 0); assert os.path.lexists(name)
            os.fchdir(project); assert not os.path.lexists(name)
            os.chdir("/tmp"); assert os.path.lexists(f"{name}/inner/file")
            assert os.lstat(name, dir_fd=tmp)
            os.fchdir(project); assert not os.path.lexists("link/inner")
            os.symlink(f"/tmp/{name}", "link"); assert os.path.lexists("link/inner")
            assert os.popen(f"find /tmp/{name} -type f -size 0 -printf %f").read() == "file"
            shutil.rmtree(f"/tmp/{name}"); os.remove("link")
            print(os.path.lexists(f"/tmp/{name}"))
        "#);
        for isolation in ISOLATIONS {
            w.run(isolation, &looks).prints("False");
        }
    }

    fn a_command_without_input_gets_no_pipe_that_a_search_would_read(w) {
        const KIND: &str = "stat -L -c %F /dev/stdin";
        for isolation in ISOLATIONS {
            w.sh(&format!("holdpen create box {isolation}")).ok();
            for start in [format!("run {isolation}"), "exec box".into()] {
                w.sh(&format!("holdpen {start} -- {KIND} </dev/null")).prints("character special file");
                w.sh(&format!(": | holdpen {start} -- {KIND}")).prints("fifo");
            }
            w.sh(&format!("n=$(holdpen exec box --detach -- {KIND}); holdpen wait box $n; holdpen logs box $n")).says("character special file");
            w.sh("holdpen destroy box").ok();
        }
        let mut rpc = Rpc::start(w, "app");
        rpc.on_box("create", json!({ "temporary": true })).unwrap();
        for (options, kind) in [(json!({ "shell": true }), "character special file\n"), (json!({ "shell": true, "input": "" }), "fifo\n")] {
            assert_eq!(rpc.on_box("execute", json!({ "command": KIND, "options": options })).unwrap()["stdout"], kind);
        }
    }

    fn a_folder_on_the_way_to_a_grant_lists_just_what_is_granted(w) {
        w.sh("mkdir -p $OUT/way/open $OUT/way/closed && echo word | tee $OUT/way/open/a $OUT/way/closed/b >$OUT/way/c").ok();
        let twice = python("import os\nnext(os.scandir('$OUT/way'))\nprint(os.listdir('$OUT/way'), os.listdir('$OUT/way'))");
        for isolation in ISOLATIONS {
            w.run(&format!("{isolation} --allow-read $OUT/way/open"), &format!("cd $OUT; grep -rl word; LC_ALL=C ls -a way; {twice}"))
                .prints("way/open/a\n.\n..\nopen\n['open'] ['open']");
        }
    }

    fn tmp_lists_its_own_files_beside_a_grant(w) {
        let grant = tempfile::Builder::new().prefix("grant-").tempdir_in("/tmp").unwrap();
        w.as_tester(&format!("chmod 755 {}", grant.path().display())).ok();
        let script = "touch $(seq -f /tmp/a-name-that-is-long-enough-to-need-a-second-listing-%g.log 900); ls /tmp | wc -l; rm /tmp/*.log; find /tmp -mindepth 1";
        for isolation in ISOLATIONS {
            w.run(&format!("{isolation} --allow-read {}", grant.path().display()), script).prints(&format!("901\n{}", grant.path().display()));
        }
    }

    fn strict_hides_a_closed_files_size_even_from_an_open_folder(w) {
        let look = python("import os\nfor name in ['project', 'notes']:\n    try: os.lstat(name, dir_fd=os.open('..', 0)); print(name)\n    except FileNotFoundError: print('absent')");
        w.sh("touch ../notes").ok();
        for isolation in ISOLATIONS {
            w.run(&format!("{isolation} --strict"), &look).prints("project\nabsent");
        }
    }
}
