//! Nothing that a command writes vanishes unnamed, and a grant always wins over a private folder.

use crate::support::{ISOLATIONS, SECRET, python};

cases! {
    fn a_write_beside_the_project_is_refused_with_a_hint(w) {
        w.sh("mkdir -p ~/code/project").ok();
        for isolation in ISOLATIONS {
            let run = |flags: &str, script: &str| w.sh(&format!("cd ~/code/project && {}", w.run_line(&format!("{isolation} {flags}"), script)));
            let flag = format!("--allow-write {}/code", w.home.display());
            for script in ["mkdir ../second", "mkdir $(dirname $PWD)/second", "echo x >../second"] {
                run("", script).fails().says(&flag);
                run(&flag, script).ok();
                w.sh("rm -r ~/code/second").ok();
            }
            w.run(isolation, "mkdir ../second").fails().says("create it first");
        }
    }

    fn what_a_person_would_look_for_is_named(w) {
        for isolation in ISOLATIONS {
            let said = w.run(isolation, "echo text >~/report.md; mkdir -p ~/.cache ~/go; touch ~/.cache/a ~/draft; rm ~/draft").ok().err;
            assert_eq!(said.lines().count(), 1, "{said}");
            w.sh(&format!("{} && cat report.md && rm report.md", said.trim().split_once("fetch it with: ").unwrap().1)).prints("text");
            w.sh(&format!("holdpen run {isolation} -- touch /tmp/holdpen-result.txt")).ok().says("is gone").says("--allow-write /tmp");
            w.run(isolation, "touch /tmp/holdpen-result.txt && mktemp").ok().lacks("holdpen:");
        }
    }

    fn a_grant_wins_over_what_an_earlier_command_left(w) {
        w.sh("mkdir ~/.tool && echo real | tee ~/.file >~/.tool/settings").ok();
        for isolation in ISOLATIONS {
            w.run(isolation, "mkdir -p ~/.tool && echo own | tee ~/.file >~/.tool/settings").ok();
            w.run(&format!("{isolation} --allow-read ~/.tool,~/.file"), "cat ~/.tool/settings ~/.file").prints("real\nreal");
            w.run(isolation, "cat ~/.tool/settings ~/.file").prints("own\nown");
        }
    }

    fn a_denial_of_the_real_home_leaves_the_private_one_working(w) {
        w.sh("mkdir ~/.cache && cp $OUT/secret ~/.cache/real").ok();
        for isolation in ISOLATIONS {
            for rule in ["~", "~/.cache", "'~/.c*'"] {
                let flags = format!("{isolation} --deny {rule}");
                w.run(&flags, "mkdir -p ~/.cache && echo own >~/.cache/file && cat ~/.cache/file").prints("own").lacks("holdpen");
                w.run(&flags, "cat ~/.cache/real").fails().lacks(SECRET);
            }
        }
    }

    fn a_single_file_is_saved_by_rename(w) {
        for isolation in ISOLATIONS {
            for file in ["~/.tool.json", "$OUT/tool.json"] {
                let by_python = python("import os, sys, tempfile; file, draft = tempfile.mkstemp(dir=os.path.dirname(sys.argv[1])); os.write(file, b'newest'); os.chmod(draft, 0o640); os.replace(draft, sys.argv[1])");
                let work = format!("sed -i s/old/new/ {file} && cat {file} && {by_python} {file} && stat -c '%s %a' {file} && echo ! >>{file}");
                w.sh(&format!("rm -f {file}; echo old >{file}")).ok();
                w.run(&format!("{isolation} --allow-read {file}"), &work).fails();
                w.sh(&format!("cat {file}")).prints("old");
                w.run(&format!("{isolation} --allow-write {file}"), &work).prints("new\n6 640").lacks("holdpen");
                w.sh(&format!("cat {file}; ls -A $OUT ~ | grep -c -e ^sed -e ^tmp -e '^[.]holdpen-'; true")).prints("newest!\n0");
            }
            let flags = format!("{isolation} --allow-write $OUT/tool.json");
            w.run(&flags, "echo x >$OUT/other || cp $OUT/tool.json $OUT/tool.json.20261229 || cp $OUT/tool.json $OUT/tool.json.original || mv $OUT/tool.json $OUT/tool.json.tmp || rm $OUT/tool.json").fails();
            w.run(&flags, "echo x >$OUT/tool.json.tmp").ok().says("is gone");
            w.sh("ls $OUT").prints("secret\ntool.json");
        }
    }

    fn a_single_file_follows_the_hosts_saves(w) {
        for isolation in ISOLATIONS {
            w.sh("echo old >~/settings").ok();
            let held = w.start_held(&format!("{isolation} --allow-read ~/settings"), "cat ~/settings; stat -c %s ~/settings; ! echo x >~/settings");
            w.sh("echo newer >~/draft && mv ~/draft ~/settings && touch go").ok();
            held.finish().prints("newer\n6");
        }
    }

    fn a_fixed_path_in_tmp_is_the_sandboxs_own(w) {
        let name = format!("/tmp/{}", w.sleeper().replace(' ', "-"));
        let serve = python(&format!("import socket; s = socket.socket(socket.AF_UNIX); s.bind('{name}.sock'); s.listen(); socket.socket(socket.AF_UNIX).connect(s.getsockname())"));
        let work = format!("mkdir -p {name}.d/bin && cp /bin/echo {name}.d/bin && ln -s {name}.d/bin/echo {name}.d/link && {name}.d/link one && cd {name}.d \
            && echo two >file && cat {name}.d/file $TMPDIR${{TMPDIR:+/..}}/tmp/*.d/file && readlink {name}.d/link | wc -l && {serve} && ls -d {name}* | wc -l && ! cat {name}");
        w.sh(&format!("cp $OUT/secret {name}")).ok();
        let runs = ISOLATIONS.map(|isolation| (w.run(isolation, &work), w.run(&format!("{isolation} --allow-read {name}"), &format!("cat {name}"))));
        w.sh(&format!("ls -d {name}*; rm {name}")).prints(&name);
        for (ran, twin) in runs {
            ran.prints("one\ntwo\ntwo\n1\n2").lacks(SECRET);
            twin.prints(SECRET);
        }
    }

    fn a_file_of_the_users_is_not_moved_to_where_it_would_be_lost(w) {
        w.sh("echo text >keep && sleep 0.03").ok();
        for isolation in ISOLATIONS {
            w.run(isolation, "mv keep /tmp/").fails().says("would go with it").says("--allow-write /tmp");
            w.run(isolation, "cp keep new && mv new /tmp/ && cat /tmp/new keep").prints("text\ntext");
        }
    }

    fn a_denial_above_the_project_still_closes_the_real_files(w) {
        w.sh("mkdir -p ~/work/p && cp $OUT/secret ~/work/.tool-versions").ok();
        for isolation in ISOLATIONS {
            let run = |flags: &str| w.sh(&format!("cd ~/work/p && {}", w.run_line(&format!("{isolation} {flags}"), "touch made && cat ../.tool-versions")));
            run("--deny ~/work").fails().lacks(SECRET);
            run("").prints(SECRET);
            w.sh("rm ~/work/p/made").ok();
        }
    }
}
