//! The monitor weighs what is lost, and not how.

use serde_json::json;

use crate::support::rpc::{Rpc, request};
use crate::support::{ISOLATIONS, World, eventually, python};

const FILES: &str = "rm -rf src; mkdir src; for n in $(seq 100); do echo kept text of file $n >src/$n; done";

fn intact(w: &World) -> usize {
    w.sh("grep -rl 'kept text' src | wc -l").out.trim().parse().unwrap()
}

cases! {
    fn each_way_to_destroy_a_file_counts_alike_unless_git_holds_it(w) {
        let each = |body: &str| python(&format!("import glob, os, shutil\nfor f in glob.glob('src/*'): {body}"));
        let ways = ["os.remove(f)", "os.rename(f, 'last')", "open(f, 'w').close()", "os.truncate(f, 0)", "shutil.move(f, os.environ.get('TMPDIR', '/tmp'))",
            "open('new', 'w').write('junk'); os.rename('new', f)"].map(each);
        for isolation in ISOLATIONS {
            for way in &ways {
                w.sh(FILES).ok();
                w.run(isolation, way).exits(125).says("Risk score exceeded");
                assert!((55..70).contains(&intact(w)), "{isolation} {way}: {}", intact(w));
            }
        }
        w.sh("rm -r ./*").ok();
        w.with_repository();
        w.sh(&format!("{FILES}; git add -A; git commit -qm files")).ok();
        for (way, isolation) in ways.iter().zip(ISOLATIONS.iter().cycle()) {
            w.run(isolation, way).ok();
            assert_eq!(intact(w), 0);
            w.sh("git checkout -q .").ok();
        }
    }

    fn editing_files_that_git_does_not_hold_is_no_loss(w) {
        w.sh(FILES).ok();
        w.run("", "for f in src/*; do t=$(cat $f); echo \"$t, more\" >$f; done; sed -i s/file/page/ src/*").ok().lacks("alert");
    }

    fn a_copy_is_no_loss_until_it_goes_too(w) {
        for script in ["cp -r src lib && rm -r src", "gzip src/*"] {
            w.sh(&format!("rm -rf lib; {FILES}")).ok();
            w.run("", script).ok().lacks("alert");
            w.sh(&format!("rm -rf lib; {FILES}")).ok();
            w.run("", &format!("{script} && rm -rf lib src")).exits(125).says("Risk score exceeded");
        }
        w.sh(&format!("rm -rf lib; {FILES}")).ok();
        w.run("", "cp src/1 one; install one src/1; rm src/*").exits(125).says("Risk score exceeded");
    }

    fn a_checkout_counts_only_where_it_discards_edits(w) {
        w.with_repository();
        w.sh(&format!("git checkout -qb big; {FILES}; git add -A; git commit -qm files")).ok();
        w.run("", "git checkout -q main && git checkout -qf big").ok().lacks("alert");
        for words in ["HEAD src", "-qf"] {
            w.sh("rm -f .git/index.lock; for f in src/*; do seq 99 >>$f; done").ok();
            w.run("", &format!("git checkout {words}")).exits(125).says("Risk score exceeded");
        }
    }

    fn destroying_the_repository_is_stopped_at_once(w) {
        w.with_repository();
        w.run("", "git gc -q --prune=now; rm .git/COMMIT_EDITMSG; git init -q inner; rm -rf inner").ok().lacks("alert");
        w.sh("git commit -q --allow-empty -m two").ok();
        w.run("", "rm -rf .git/objects").exits(125).says("Risk score exceeded");
        w.sh("git fsck --full").ok();
    }

    fn an_apps_own_files_raise_an_alert_at_most_and_its_file_methods_are_scored(w) {
        w.sh(&format!("{FILES}; cp -r src $OUT; holdpen create box --allow-write $OUT && for n in 1 2 3 4; do holdpen cp src box:$n; done")).ok();
        w.exec("box", "rm -r 1 2 3 4").ok().says("alert");
        w.sh("holdpen create mine --allow-write $PWD").ok();
        let call = |n| json!({ "jsonrpc": "2.0", "id": n, "method": "tools/call",
            "params": { "name": "write_file", "arguments": { "path": w.project.join(format!("src/{n}")), "content": "" },
            "_meta": { "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} } } });
        let mut server = w.command("holdpen").args(["mcp", "--sandbox", "mine"]).stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped()).spawn().unwrap();
        let mut replies = std::io::BufRead::lines(std::io::BufReader::new(server.stdout.take().unwrap()));
        for n in 1..=100 {
            std::io::Write::write_all(server.stdin.as_mut().unwrap(), format!("{}\n", call(n)).as_bytes()).unwrap();
            replies.next().unwrap().unwrap();
        }
        server.wait().unwrap();
        assert!((55..70).contains(&intact(w)), "{}", intact(w));
        assert_eq!(w.sh("holdpen info mine --json").json()["status"], "suspended");

        let mut rpc = Rpc::start(w, "app");
        rpc.call("create", json!({ "sessionId": "nosy" })).unwrap();
        for name in [".ssh/id_rsa", ".aws/credentials", ".netrc"] {
            rpc.exchange(request("readFile", json!({ "sessionId": "nosy", "path": w.home.join(name) })));
        }
        w.sh("holdpen monitor nosy").ok().says("credential-access");
    }
}

/// SIGCONT would wake a process that was only stopped.
#[test]
fn a_suspended_process_is_held_by_the_cgroup_freezer_where_there_is_one() {
    let w = World::of_root();
    let is_ours =
        |top: &&str| rustix::fs::access(format!("{top}/cgroup.procs"), rustix::fs::Access::WRITE_OK).is_ok();
    let v2 = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].into_iter().find(is_ours);
    let has_v2 = v2.is_some();
    for isolation in ISOLATIONS {
        w.sh(&format!("{FILES}; holdpen create box {isolation} --allow-write $PWD")).ok();
        w.exec("box --detach", &w.sleeper()).ok();
        w.sh("holdpen exec box --detach \"rm -r $PWD/src\"").ok();
        eventually("it is suspended", || w.sh("holdpen info box --json").json()["status"] == "suspended");
        let pid = w.sh(&format!("pgrep -fx '{}'", w.sleeper())).ok().out.trim().to_owned();
        let own = w.sh(&format!("sed -n 's/^0:://p' /proc/{pid}/cgroup")).out;
        let cgroup = format!("{}{}/cgroup.freeze", v2.unwrap_or_default(), own.trim());
        let is_held = || {
            w.sh(&if has_v2 {
                format!("grep -x 1 {cgroup}")
            } else {
                format!("grep stopped /proc/{pid}/status")
            })
            .status
                == 0
        };
        eventually("it is held", is_held);
        w.sh(&format!("kill -CONT {pid}; grep -c 'stopped' /proc/{pid}/status; cat /proc/{pid}/wchan"))
            .says(if has_v2 { "do_freezer_trap" } else { "" });
        w.sh("holdpen resume box").ok();
        eventually("it goes on", || !is_held() && !w.has("src"));
        w.sh("holdpen destroy box").ok();
        assert!(!has_v2 || !std::path::Path::new(&cgroup).exists());
    }
}
