//! A grant may ignore letter case, as the shared folders of macOS and Windows do. Here that is NTFS, through FUSE.

use crate::support::{Ran, SECRET, World, quoted};

/// Runs the script in a repository on such a file system, which holds `.env`.
fn ignoring_case(w: &World, script: &str) -> Ran {
    let mount =
        format!("lowntfs-3g -o ignore_case,allow_other,uid={0},gid={0} $OUT/disk $OUT/shared", w.user);
    let as_user = format!("setpriv --reuid {0} --regid {0} --clear-groups sh -c", w.user);
    let work = quoted(&format!("cd $OUT/shared && git init -q && cp $OUT/secret .env && {{ {script}; }}"));
    let all = format!("{mount} && trap 'umount -l $OUT/shared' EXIT && {as_user} {work}");
    w.as_tester("mkdir -p $OUT/shared && truncate -s 8M $OUT/disk && mkntfs -qFQ $OUT/disk").ok();
    w.as_tester(&format!("unshare --mount sh -c {}", quoted(&all)))
}

cases! {
    fn another_spelling_gets_the_same_verdict(w) {
        for isolation in ["--isolation namespaces", "--isolation landlock"] {
            let run = |flags: &str, script: &str| w.run_line(&format!("{isolation} {flags}"), script);
            ignoring_case(w, &run("", "cat .ENV")).prints(SECRET);
            for rule in [".env", ".Env", "'**/.env'"] {
                let script = format!("{}; cat .env >&2 | wc -c", run(&format!("--deny {rule}"), "cat .ENV .env; rm .ENV; mv .ENv other; cat other"));
                let ran = ignoring_case(w, &script).says("Permission denied: file read");
                assert!(!ran.out.contains(SECRET) && ran.err.contains(SECRET), "{ran:?}");
            }
            let plant = "echo evil >.GIT/Hooks/pre-commit; echo evil >.ENVRC; echo '[core] pager = x' >new; mv new .Git/CONFIG";
            let look = "ls .git/hooks/pre-commit .envrc 2>/dev/null; grep -c pager .Git/CONFIG; true";
            ignoring_case(w, &format!("{}; {look}", run("", plant))).prints("0").says("--unprotect");
            ignoring_case(w, &format!("{}; {look}", run("--unprotect .git/hooks,.envrc,.git/config", plant))).prints(".envrc\n.git/hooks/pre-commit\n1");
        }
    }

    fn elsewhere_another_spelling_is_another_file(w) {
        w.sh("cp $OUT/secret .env; echo other >.ENV").ok();
        w.run("--deny .env", "cat .ENV && mkdir -p .GIT/hooks && touch .GIT/hooks/note").prints("other");
    }
}
