//! What a yes opens, for whom and for how long, and what no yes can open.

use crate::support::{SECRET, eventually, python};

cases! {
    fn a_held_read_goes_on_in_the_same_process(w) {
        w.sh("mkdir $OUT/folder ~/notes && cp $OUT/secret $OUT/folder && cp $OUT/secret ~/notes && ln -s folder $OUT/link").ok();
        let in_home = format!("{}/notes/secret", w.home.display());
        let readers = [
            ("cat $OUT/secret".to_owned(), "$OUT/secret"),
            ("cp $OUT/secret copy && cat copy".into(), "$OUT/secret"),
            ("ls $OUT/folder && cat $OUT/folder/secret".into(), "$OUT/folder"),
            (python("print(open('$OUT/secret').read())"), "$OUT/secret"),
            (r#"node -p 'require("fs").readFileSync("$OUT/secret", "utf8")'"#.into(), "$OUT/secret"),
            ("cat $OUT/link/secret".into(), "$OUT/folder/secret"),
            // Twice, since the first must leave nothing in the private home that passes for the file.
            ("cat ~/notes/secret".into(), &in_home),
            ("cat ~/notes/secret".into(), &in_home),
        ];
        for (reader, target) in readers {
            let run = w.start(&format!("{} 2>$OUT/said", w.run_line("--ask", &reader)));
            let id = w.request(&format!("file:read {target}"));
            crate::support::eventually("it says how to answer", || w.read(w.outside.join("said")).contains(&format!("holdpen approve {id}")));
            w.sh(&format!("holdpen approve {id}")).ok();
            run.finish().ok().says(SECRET);
            w.sh("cat $OUT/said").lacks("Permission denied");
        }
        w.run("", "cat ~/notes/secret").fails().says("Permission denied: file read");
    }

    fn a_yes_opens_its_path_and_nothing_beside_it(w) {
        w.sh("echo open >$OUT/open").ok();
        let script = "cat $OUT/open; ls $OUT; cat $OUT/open/../secret; cat $OUT/secret; echo x >>$OUT/open";
        let run = w.start(&w.run_line("--ask", script));
        w.answer("approve", "file:read $OUT/open");
        w.answer("deny", "file:read $OUT/secret");
        w.answer("deny", "file:write $OUT/open");
        run.finish().fails().says("open\nopen\n").lacks(SECRET);
        assert_eq!(w.read(w.outside.join("open")), "open");
        let answers: Vec<_> = w.log("last --action approval").iter().map(|entry| entry["details"]["status"].clone()).collect();
        assert_eq!(answers, ["pending", "approved", "pending", "denied", "pending", "denied"]);
    }

    fn an_approved_folder_keeps_its_denials_and_hides_the_state(w) {
        w.sh("mkdir -p $OUT/app/keys $OUT/app/.git/hooks && cd $OUT/app && cp ../secret .env && cp ../secret keys/a && touch f").ok();
        let script = "ls $OUT/app; cd $OUT/app; cat .env keys/a state/audit.key; ls state; mv $OUT/app/f $OUT/app/g; cd $OUT/app; \
                      mv keys moved; echo x >.git/hooks/pre-commit; echo done";
        let line = w.run_line("--ask --deny '**/.env' --deny $OUT/app/keys/a", script);
        w.sh("holdpen db init && mv $STATE $OUT/app/state && ln -s $OUT/app/state $STATE").ok();
        let run = w.start(&line);
        w.answer("approve", "file:read $OUT/app");
        w.answer("approve", "file:write $OUT/app");
        run.finish().ok().says("done").lacks(SECRET).lacks("holdpen.db");
        w.sh("cd $OUT/app && ls -d g keys && ls .git/hooks").prints("g\nkeys");
    }

    fn what_a_user_has_denied_is_never_asked_about(w) {
        w.sh("cp $OUT/secret $OUT/.env && cp $OUT/secret ~/note").ok();
        for (flags, path) in [("--deny $OUT", "$OUT/secret"), ("--deny '**/.env'", "$OUT/.env"), ("--deny ~", "~/note"), ("--deny /etc", "/etc/shells"), ("", "$STATE/audit.key")] {
            w.run(&format!("--ask {flags}"), &format!("cat {path}")).fails().lacks(SECRET);
            assert!(w.log("last --action approval").is_empty(), "{flags}");
        }
        let run = w.start(&w.run_line("--ask", "cat /etc/shells"));
        w.answer("approve", "file:read /etc/shells");
        run.finish().prints(&w.read("/etc/shells"));
    }

    fn an_approval_lasts_until_it_is_revoked_or_denied(w) {
        w.sh("holdpen create box --ask").ok();
        for how in ["approve --once", "approve"] {
            let exec = w.start("holdpen exec box -- cat $OUT/secret $OUT/secret");
            w.answer(how, "file:read $OUT/secret");
            exec.finish().prints(&format!("{SECRET}\n{SECRET}"));
        }
        w.sh("holdpen stop box && holdpen info box").ok().says("approved");
        w.exec("box", "cat $OUT/secret").prints(SECRET);
        w.sh("holdpen allow box --deny $OUT").ok();
        w.exec("box", "cat $OUT/secret").fails().lacks(SECRET);
        w.sh("holdpen revoke box --deny $OUT --allow-read $OUT/secret").ok();
        w.sh("holdpen exec box -d -- sh -c \"cat $OUT/secret; sleep 100\"").prints("5");
        w.answer("approve", "file:read $OUT/secret");
        eventually("it has read the file", || w.sh("holdpen logs box 5").out.contains(SECRET));
        w.sh("holdpen revoke box --allow-read $OUT/secret && holdpen wait box 5").exits(125).says("revoked");
    }

    fn only_the_caller_waits_and_equal_requests_are_one(w) {
        let run = w.start(&w.run_line("--ask", "cat $OUT/secret & cat $OUT/secret & sleep 0.3; touch busy; wait"));
        w.wait_for("busy");
        assert_eq!(w.pending().len(), 1);
        w.answer("approve", "file:read $OUT/secret");
        run.finish().prints(&format!("{SECRET}\n{SECRET}"));
    }

    fn no_answer_means_no_and_leaves_no_request(w) {
        w.run("--ask --ask-timeout 100", "cat $OUT/secret").fails().says("Permission denied: file read").lacks(SECRET);
        assert_eq!(w.log("last --action approval")[1]["details"]["reason"], "no answer came in time");
        for signal in [rustix::process::Signal::TERM, rustix::process::Signal::KILL] {
            let run = w.start("holdpen run --ask -- cat $OUT/secret");
            let request = w.request("file:read $OUT/secret");
            run.signal(signal);
            run.finish().lacks(SECRET);
            w.sh(&format!("holdpen approve {request}")).exits(1).says("already denied");
        }
    }

    fn nothing_inside_can_approve(w) {
        let script = "cat $OUT/secret & until [ -s id ]; do sleep 0.02; done; holdpen approve $(cat id); \
                      HOLDPEN_HOME=$STATE holdpen approve $(cat id); touch tried; wait";
        w.sh("mkdir bin && cp $(command -v holdpen) bin").ok();
        let run = w.start(&w.run_line("--ask --allow-write ~", &script.replace("holdpen approve", "bin/holdpen approve")));
        w.write("id", w.request("file:read $OUT/secret"));
        w.wait_for("tried");
        w.answer("deny", "file:read $OUT/secret");
        run.finish().lacks(SECRET);
    }

    fn ordinary_work_asks_nothing(w) {
        w.with_npm_project();
        w.with_makefile();
        w.with_repository();
        let work = "export npm_config_offline=true npm_config_update_notifier=false; npm install ./greet-1.0.0.tgz && npm test && make \
                    && git add -A && git commit -qm two && ls -l && python3 -m venv venv";
        w.run("--ask --ask-timeout 100", work).ok();
        assert_eq!(w.targets("last --action approval"), [""; 0]);
    }
}
