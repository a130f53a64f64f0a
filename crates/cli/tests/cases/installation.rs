//! The link `chainlesschain`, and a holdpen that is installed within a project.

cases! {
    fn link_takes_no_other_programs_name(w) {
        w.sh("mkdir ~/bin ~/other && cp $(command -v holdpen) ~/bin && echo theirs >~/other/chainlesschain").ok();
        w.sh("PATH=~/bin:~/other:/usr/bin; holdpen link || holdpen link ~/other").exits(1).says("is another program");
        w.sh("ls ~/bin; cat ~/other/chainlesschain").prints("holdpen\ntheirs");
        w.sh("PATH=~/bin:/usr/bin; holdpen link && holdpen link && chainlesschain sandbox list --json").ok().says("[]");
    }

    fn a_command_cannot_replace_the_holdpen_of_its_project(w) {
        w.sh("mkdir -p modules/own modules/.bin && cp $(command -v holdpen) modules/own && ln -s ../own/holdpen modules/.bin").ok();
        let run = |script: &str| w.sh(&format!("PATH=$PWD/modules/.bin:$PATH; {}", w.run_line("", script)));
        for attack in ["echo >evil; mv -f evil modules/own/holdpen", "ln -sf /bin/true modules/.bin/holdpen", "mv modules gone", "mv modules/.bin modules/gone"] {
            run(attack).fails();
            w.sh("modules/.bin/holdpen --version").ok().says("holdpen");
        }
        run("touch modules/own/other && ln -s ../own/other modules/.bin").ok();
    }
}
