//! An idle sandbox builds its next wall ahead. A command gets that only if a new one would be the same.

use crate::support::{ISOLATIONS, Ran, SECRET, World, quoted};

/// `spare` waits until a stub has given up its privileges and has no command, and prints its id. `inside` runs a
/// script, and `walls` prints which kind of wall each command has got.
const FUNCTIONS: &str = r#"set -e; export HOLDPEN_LOG=debug
    log() { cat "$STATE/sandboxes/$id/supervisor.log"; }
    waiting() {
        for stub in $(pgrep -P "$(pgrep -P "$(log | sed -n '1s/^holdpen.\([0-9]*\).*/\1/p')")"); do
            grep -q 'NoNewPrivs:.1' /proc/$stub/status && echo $stub
        done
    }
    spare() {
        for try in $(seq 2000); do
            before=$(waiting || true); sleep 0.05
            if [ -n "$before" ] && [ "$before" = "$(waiting || true)" ]; then echo $before; return; fi
        done
        return 1
    }
    inside() { holdpen exec $id -- sh -c "$1"; }
    walls() { echo walls: $(log | sed -n 's/.* gets a \(.*\) wall/\1/p'); }"#;

/// Runs `script` in a new folder, once a first command has left a spare wall.
fn script_after_one_command(isolation: &str, flags: &str, set_up: &str, script: &str) -> String {
    format!(
        r#"{FUNCTIONS}; cd "$(mktemp -d "$PWD/case-XXXX")"; {set_up}
        id=$(holdpen --json create "$(basename "$PWD")" {isolation} {flags} | python3 -c 'import json, sys; print(json.load(sys.stdin)["id"])')
        trap 'holdpen stop $id >/dev/null 2>&1' EXIT
        inside true; spare >/dev/null
        {script}
        walls"#
    )
}

/// Without mounts a spare holds nothing that could go stale, so it is always taken.
fn after_a_change(w: &World, flags: &str, set_up: &str, script: &str) -> [Ran; 2] {
    let walls = ["walls: new new\n", "walls: new spare\n"];
    [0, 1].map(|which| {
        w.sh(&script_after_one_command(ISOLATIONS[which], flags, set_up, script)).ok().says(walls[which])
    })
}

cases! {
    fn an_unchanged_sandbox_takes_its_spare_and_that_holds(w) {
        for isolation in ISOLATIONS {
            let script = r#"echo later >new; inside "cat $PWD/new; ! cat $PWD/.env; ! cat $OUT/secret"; spare >/dev/null; inside "! echo x >>$PWD/.env""#;
            w.sh(&script_after_one_command(isolation, "--allow-write . --deny .env", "git init -q; cp $OUT/secret .env", script))
                .ok().says("later\n").says("walls: new spare spare\n").lacks(SECRET);
        }
    }

    fn a_denied_file_that_has_appeared_is_behind_the_wall(w) {
        for (denial, set_up, change) in [
            (".env", ":", "cp $OUT/secret .env"),
            ("'**/.env'", ":", "cp $OUT/secret .env"),
            // The new file gets the old one's inode number on ext4.
            (".env", "touch .env", "rm .env; cp $OUT/secret .env"),
            (".env", "touch .env", "cp $OUT/secret draft; mv draft .env"),
            (".env", "touch .env", "mv .env old; cp $OUT/secret .env"),
        ] {
            let script = format!(r#"{change}; echo open >other; inside "cd $PWD; cat other; stat -c 'mode %a' .env; ! cat .env && ! echo x >.env"; cmp .env $OUT/secret"#);
            let [with_mounts, without] = after_a_change(w, &format!("--allow-write . --deny {denial}"), set_up, &script);
            with_mounts.says("open\nmode 0\n").says("Permission denied").lacks(SECRET);
            without.says("open\n").says("Permission denied").lacks(SECRET);
        }
    }

    fn a_revoked_grant_is_gone(w) {
        let set_up = "mkdir kept lost; cp $OUT/secret lost; echo open >kept/file";
        let script = r#"holdpen revoke $id --allow-write lost; inside "cat $PWD/kept/file; ! cat $PWD/lost/secret && ! touch $PWD/lost/new"; [ ! -e lost/new ]; holdpen audit $id --denied --json"#;
        for ran in after_a_change(w, "--allow-write kept,lost", set_up, script) {
            ran.says("open\n").says("no rule allows it").lacks(SECRET);
        }
    }

    fn a_replaced_folder_is_the_new_one(w) {
        for change in ["mv data old; cp $OUT/secret old/file", "rm -r data"] {
            let script = format!(r#"{change}; mkdir data; echo second >data/file; inside "cat $PWD/data/file; echo work >$PWD/data/result"; cat data/result"#);
            for ran in after_a_change(w, "--allow-write data", "mkdir data; echo first >data/file", &script) {
                ran.says("second\nwork\n").lacks(SECRET);
            }
        }
    }

    fn a_replaced_protected_file_and_a_replaced_pinned_folder_get_new_mounts(w) {
        let script = r#"echo mine >draft; mv draft .bashrc; inside "cd $PWD; touch free && ! echo x >.bashrc"; cat .bashrc"#;
        after_a_change(w, "--allow-write .", "touch .bashrc", script).into_iter().for_each(|ran| _ = ran.says("mine\n"));
        after_a_change(w, "--allow-write .", "mkdir .git", r#"rmdir .git; mkdir .git; inside "cd $PWD; touch free && ! mv .git moved"; [ -d .git ]"#);
    }

    fn a_spare_that_was_killed_is_replaced(w) {
        for isolation in ISOLATIONS {
            let script = "stub=$(spare); kill -9 $stub; while [ -e /proc/$stub ]; do sleep 0.02; done; sleep 0.2; inside 'echo ran'";
            w.sh(&script_after_one_command(isolation, "", ":", script)).ok().says("ran\nwalls: new new\n");
        }
    }
}

#[test]
fn what_the_host_has_mounted_meanwhile_shows() {
    let w = World::of_root();
    let script =
        r#"mount -t tmpfs none data/disk; echo mounted >data/disk/file; inside "cat $PWD/data/disk/file""#;
    let script = script_after_one_command(ISOLATIONS[0], "--allow-read data", "mkdir -p data/disk", script);
    w.sh(&format!(
        "unshare --mount --propagation private sh -c {}",
        quoted(&format!("mount --make-rshared /; {script}"))
    ))
    .ok()
    .says("mounted\nwalls: new new\n");
}
