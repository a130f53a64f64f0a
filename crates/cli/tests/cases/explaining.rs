//! `--explain`: a refused program hears why, and so does its user.

use crate::support::network::Server;
use crate::support::{ISOLATIONS, SECRET};

cases! {
    fn a_refused_program_gets_one_line_on_its_own_standard_error(w) {
        for isolation in ISOLATIONS {
            let script = "cat $OUT/secret $OUT/secret 2>file; curl -s http://registry.npmjs.org 2>host; cat absent 2>absent.log; ls >/dev/null 2>quiet";
            let flags = format!("{isolation} --add-host registry.npmjs.org:127.0.0.1");
            w.run(&flags, script).ok().lacks("holdpen:");
            assert!(!w.read("file").contains("holdpen:"));
            w.run(&format!("{flags} --explain"), script).ok().says("to allow it: --allow-read").says("to allow it: --profile npm");
            let id = w.sh("holdpen info last --json").json()["id"].as_str().unwrap()[..8].to_owned();
            assert_eq!(w.read("file").matches(&format!("holdpen allow {id} --allow-read {}/secret", w.outside.display())).count(), 1);
            assert!(w.read("host").ends_with(&format!("holdpen allow {id} --profile npm")), "{}", w.read("host"));
            assert!(!w.read("absent.log").contains("holdpen:") && w.read("quiet").is_empty());
            w.run(&format!("{flags} --explain --allow-read $OUT/secret"), "cat $OUT/secret").prints(SECRET).lacks("holdpen:");
        }
    }

    fn a_server_of_the_host_is_named_and_can_be_allowed_at_once(w) {
        let server = Server::http("127.0.0.1:0", "served");
        for isolation in ISOLATIONS {
            let get = format!("curl -s localhost:{}", server.port());
            let script = format!("{get} 2>said; touch ready; until [ -e go ]; do sleep 0.02; done; {get}");
            w.sh("rm -f ready go").ok();
            let run = w.start(&w.run_line(&format!("{isolation} --explain"), &script));
            w.wait_for("ready");
            let said = w.read("said");
            w.sh(&format!("{} && touch go", said.split_once("another terminal: ").unwrap_or_else(|| panic!("{said}")).1)).ok();
            run.finish().prints("served");
        }
    }

    fn a_denial_is_not_offered_as_something_to_allow(w) {
        w.sh("cp $OUT/secret .env").ok();
        w.run("--explain --deny .env", "cat .env 2>&1").fails().says("denied it on purpose").lacks("holdpen allow").lacks(SECRET);
    }

    fn a_name_cannot_write_to_the_terminal_through_an_explanation(w) {
        w.sh("touch $OUT/\"$(printf 'a\\033[2Jb')\"").ok();
        let ran = w.run("--explain", r#"python3 -c 'import os; os.system("exec 2>log; head $OUT/a\033[2Jb")'; grep holdpen: log"#).ok();
        assert!(ran.out.contains("--allow-read") && !ran.out.contains('\x1b'), "{ran:?}");
    }
}
