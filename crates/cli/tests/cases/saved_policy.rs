//! A project's `holdpen.toml`, and the user's own policy file.

use crate::support::person::{PROMPT, Person};
use crate::support::{ISOLATIONS, SECRET, World};

fn opens_the_secret(w: &World) -> String {
    format!("permissions.fileSystem.read = ['{}/secret']\n", w.outside.display())
}

cases! {
    fn a_projects_file_is_used_only_with_the_text_that_was_trusted(w) {
        w.write("holdpen.toml", opens_the_secret(w));
        let ran = w.run("", "cat $OUT/secret 2>/dev/null; true").ok().says("is not trusted").says("holdpen trust").lacks(SECRET);
        assert_eq!(ran.err.lines().count(), 1);
        w.sh("holdpen trust").ok().says("fileSystem.read");
        w.run("", "cat $OUT/secret").prints(SECRET).lacks("holdpen:");
        w.run("--no-saved-policy", "cat $OUT/secret").fails().lacks(SECRET).lacks("trust");
        w.sh("cp -r . ../clone && cd ../clone && holdpen run -- cat $OUT/secret").fails().says("is not trusted");
        w.sh("echo '# more' >>holdpen.toml").ok();
        w.run("", "cat $OUT/secret").fails().says("has changed since").lacks(SECRET);
        w.sh("holdpen trust && holdpen untrust").ok();
        w.run("", "cat $OUT/secret").fails().says("is not trusted");
        w.write("holdpen.toml", "permisions = 1");
        w.run("", "true").ok().says("is not trusted");
        w.sh("holdpen trust").exits(1).says("did you mean `permissions`");
        w.sh("rm holdpen.toml && mkfifo holdpen.toml && holdpen run -- true && rm holdpen.toml").ok();
        w.sh("holdpen trust").exits(1).says("has no holdpen.toml");
    }

    fn no_sandbox_trusts_a_file_or_changes_a_trusted_one(w) {
        for isolation in ISOLATIONS {
            w.write("holdpen.toml", opens_the_secret(w));
            w.sh("holdpen untrust; cp $(command -v holdpen) own").ok();
            w.run(isolation, "./own trust").fails().says("a sandbox cannot trust");
            w.run(isolation, "env -u HOLDPEN_SANDBOX HOLDPEN_HOME=$STATE ./own trust");
            w.run(isolation, "cat $OUT/secret").fails().lacks(SECRET);
            w.sh("holdpen trust").ok();
            for flags in ["", "--no-saved-policy"] {
                w.run(&format!("{isolation} {flags}"), "echo >>holdpen.toml || rm holdpen.toml || mv own holdpen.toml || ln holdpen.toml other").fails();
            }
            w.run(isolation, "cat $OUT/secret").prints(SECRET);
        }
    }

    fn the_sources_add_up_from_the_users_file_to_the_flags(w) {
        w.with_repository();
        w.sh("mkdir -p ~/.config/holdpen ~/lib && cp $OUT/secret src/.env && echo lib >~/lib/a").ok();
        w.write("../.config/holdpen/policy.toml", "\u{feff}quota.processes = 70\r\npermissions.fileSystem.denied = ['**/.env']\r\npermissions.env = ['A=user', 'B=user']");
        w.write("holdpen.toml", "quota.processes = 80\npermissions.env = ['B=project']\npermissions.fileSystem.read = ['../lib']");
        w.write("../other.toml", "permissions.fileSystem.denied = []");
        w.sh("holdpen trust").ok();
        let script = "echo $A $B; cat ~/lib/a; ! cat .env && touch new";
        w.sh(&format!("cd src && {}", w.run_line("", script))).prints("user project\nlib");
        assert_eq!(w.sh("cd src && holdpen info last --json").json()["quota"]["processes"], 80);
        w.run("--env B=flag --policy ../other.toml", "echo $B; ! cat src/.env").prints("flag");
        w.run("--no-saved-policy", "cat src/.env").prints(SECRET);
        w.run("--backend none", "true").exits(125).says("--no-saved-policy");
        w.write("holdpen.toml", "permissions.fileSystem = { read = ['.'], write = ['src'] }");
        w.sh("holdpen trust").ok();
        w.run("", "touch src/made && ! touch made").ok();
        w.write("../.config/holdpen/policy.toml", "");
        w.run("", "true").exits(125).says("policy.toml: it is empty");
    }

    fn learn_adds_to_the_projects_file(w) {
        w.with_repository();
        w.sh("mkdir -p ~/.config/holdpen ~/out && cp $OUT/secret $OUT/data && echo \"permissions.env = ['MINE']\" >~/.config/holdpen/policy.toml").ok();
        w.sh("holdpen learn --profile npm -- cat $OUT/data").ok().says("added that to");
        assert!(w.read("holdpen.toml").contains("\"npm\"") && !w.read("holdpen.toml").contains("MINE"));
        w.sh("sed -i '1i # ours' holdpen.toml && holdpen learn -- true").exits(1).says("has changed since");
        w.sh("holdpen trust && holdpen learn -- cat $OUT/data").ok().says("nothing to add");
        let script = format!("cat $OUT/data && touch new {}/out/a", w.home.display());
        w.run("", &script).fails();
        w.sh("holdpen learn --from last --save").ok();
        w.run("", &script).prints(SECRET).lacks("holdpen:");
        assert!(w.read("holdpen.toml").starts_with("# ours\n"));
    }

    fn a_person_trusts_and_answers_always_at_the_terminal(w) {
        w.write("holdpen.toml", "# \u{1b}[2J\npermissions.ask = true".replace('\u{1b}', "\u{202e}"));
        let mut person = Person::new(w);
        assert!(!person.types("holdpen trust\r").sees("[N]o: ").contains('\u{202e}'));
        person.types("n\r").sees("was not trusted");
        person.types("holdpen trust\r").sees("[N]o: ");
        person.types("y\r").sees("Trusted");
        person.types("holdpen run -- cat $OUT/secret\r").sees("[a]lways for this project, [N]o: ");
        person.types("a\r").sees(SECRET);
        person.sees(PROMPT);
        w.run("--ask-timeout 1s", "cat $OUT/secret").prints(SECRET).lacks("holdpen:");
    }
}
