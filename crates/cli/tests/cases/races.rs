//! The wall holds where the watch has been fooled. Each case shows that the race was won.

use crate::support::{Race, SECRET, World};

fn the_wall_holds(w: &World, isolation: &str) {
    w.with_repository();
    // A path must fit into one word of memory, so these are reached through links.
    w.sh("cp $OUT/secret key; cp key .git/hooks/pre-push; ln -s $OUT o; ln -s o/secret out; ln -s .git/hooks/pre-push hook").ok();
    w.sh("holdpen run -- true && ln -s $STATE/audit.key state").ok();
    let look = || w.sh("stat -Lc '%i %a %s %y' key out hook state").ok().out;
    let before = look();
    let mut races = vec![
        ("", "read", "out"),
        ("--allow-read $OUT --deny $OUT/secret", "read", "out"),
        ("--allow-write ~", "read", "state"),
        ("--deny key --strict", "read", "key"),
        ("--allow-read $OUT", "write", "out"),
        ("--deny key", "write", "key"),
        ("--deny key", "delete", "key"),
        ("", "write", "hook"),
    ];
    if isolation == "namespaces" {
        // Under Landlock the first is a guardrail, and the broker makes a `chmod` itself, on the path that was judged.
        races.extend([("--deny key", "read", "key"), ("--deny key", "chmod", "key")]);
    }
    for (rules, operation, target) in races {
        assert_eq!(
            w.race(&format!("--isolation {isolation} {rules}"), operation, target),
            Race::WallHeld,
            "{rules}: {operation}"
        );
        assert_eq!(look(), before, "{rules}: {operation}");
    }
    w.run(&format!("--isolation {isolation} --allow-write $OUT"), "cat key && : >out").prints(SECRET);
}

cases! {
    fn namespaces_hold(w) {
        the_wall_holds(w, "namespaces");
    }

    fn landlock_holds(w) {
        the_wall_holds(w, "landlock");
    }

    fn what_a_race_gets_past_is_listed_as_a_guardrail(w) {
        w.sh("cp $OUT/secret key").ok();
        assert_eq!(w.race("--isolation landlock --deny key", "read", "key"), Race::SecretWasRead);
        w.run("--json --isolation landlock --deny key", "true").says(&format!("--deny {}/key", w.project.display()));
    }
}
