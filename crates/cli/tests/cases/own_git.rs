//! The user's git settings come along, and their credentials do not.

use crate::support::{ISOLATIONS, SECRET, World};

/// Starts an agent that holds a new key, which signs the user's commits. Scripts reach it by the prefix.
fn with_agent(w: &World) -> (impl Drop, &'static str) {
    // ssh-keygen wants its user in /etc/passwd.
    w.as_tester(&format!(
        "mkdir ~/.ssh && ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519 && chown -R {} ~/.ssh",
        w.user
    ))
    .ok();
    w.sh("echo \"user@example.test $(cat ~/.ssh/id_ed25519.pub)\" >~/.ssh/allowed_signers \
          && for setting in 'gpg.format ssh' 'commit.gpgSign true' 'user.signingKey ~/.ssh/id_ed25519' 'gpg.ssh.allowedSignersFile ~/.ssh/allowed_signers'; \
          do git config --global $setting; done").ok();
    let agent = w.start("ssh-agent -D -a $OUT/agent");
    w.wait_for(w.outside.join("agent").to_str().unwrap());
    crate::support::eventually("it has the key", || {
        w.sh("SSH_AUTH_SOCK=$OUT/agent ssh-add -q ~/.ssh/id_ed25519").status == 0
    });
    (agent, "SSH_AUTH_SOCK=$OUT/agent")
}

cases! {
    fn settings_are_those_that_git_has_outside(w) {
        w.with_repository();
        w.write("../.job", "[user]\nemail = job@example.test\n[alias]\nlast = log -1 --format=%ae\n[filter \"up\"]\nclean = tr a-z A-Z\n");
        w.sh(r#"git remote add origin https://git.example.test/x && mkdir -p ~/.config/git && echo .env.local >~/.config/git/ignore \
            && echo '*.txt filter=up' >~/attributes && git config --global core.attributesFile '~/attributes' \
            && git config --global 'includeIf.hasconfig:remote.*.url:https://git.example.test/**.path' '~/.job'"#).ok();
        for (isolation, name) in ISOLATIONS.into_iter().zip(["a", "b"]) {
            let work = format!("touch .env.local && echo text >{name}.txt && git add -A && git commit -qm new && git last && git show --name-only --format= && git show HEAD:{name}.txt");
            w.run(isolation, &work).prints(&format!("job@example.test\n{name}.txt\nTEXT")).lacks("holdpen");
        }
    }

    fn no_credential_comes_along(w) {
        w.with_repository();
        w.sh(&format!("git config --global http.extraHeader 'Authorization: {SECRET}' && git config --global github.token {SECRET} \
            && git config --global url.https://{SECRET}@a.test/.insteadOf a: && git config --global core.excludesFile $OUT/secret")).ok();
        for isolation in ISOLATIONS {
            w.run(isolation, "git config --list; cat ~/.gitconfig $OUT/secret").says("Test User").lacks(SECRET);
        }
    }

    fn the_users_own_hooks_run(w) {
        w.with_repository();
        w.sh("mkdir ~/hooks && printf '#!/bin/sh\\necho stopped; exit 1' >~/hooks/pre-commit && chmod +x ~/hooks/* && git config --global core.hooksPath '~/hooks'").ok();
        for isolation in ISOLATIONS {
            w.run(isolation, "git commit --allow-empty -m new").fails().says("stopped");
        }
    }

    fn a_commit_is_signed_through_the_agent_or_refused(w) {
        w.with_repository();
        let (_agent, prefix) = with_agent(w);
        let commit = "git commit -q --allow-empty -m new && ! cat ~/.ssh/id_ed25519 2>&-";
        for isolation in ISOLATIONS {
            let before = w.sh("git rev-parse HEAD").out;
            w.sh(&format!("{prefix} {}", w.run_line(isolation, commit))).fails().says("to allow it: --ssh-agent");
            w.sh(&format!("{prefix} {}", w.run_line(isolation, "SSH_AUTH_SOCK=$OUT/agent ssh-add -l"))).fails();
            assert_eq!(w.sh("git rev-parse HEAD").out, before);
            w.sh(&format!("{prefix} {}", w.run_line(&format!("{isolation} --ssh-agent"), commit))).ok().lacks("PRIVATE KEY");
            w.as_tester("git -c safe.directory=$PWD log -1 --format=%G?").prints("G");
        }
        w.run("--ssh-agent", "true").ok().says("found no agent");
        w.sh("git config --global gpg.format openpgp").ok();
        w.run("", commit).fails().says("GPG keys stay outside");
        w.run("", "git -c commit.gpgSign=false commit -q --allow-empty -m new").ok();
    }

    fn a_git_folder_that_lies_elsewhere_names_its_flag(w) {
        w.sh("git init -q --separate-git-dir $OUT/git").ok();
        let flag = format!("--allow-write {}/git", w.outside.display());
        for isolation in ISOLATIONS {
            w.run(isolation, "git status").fails().says(&flag);
            w.run(&format!("{isolation} {flag}"), "git status").ok().lacks("holdpen");
        }
    }

    fn what_is_set_inside_stays_and_a_denied_file_is_left_out(w) {
        w.with_repository();
        w.sh("mkdir -p ~/.config/git && printf '[alias]\\nown = status\\n' >~/.config/git/config").ok();
        for (isolation, name) in ISOLATIONS.into_iter().zip(["First", "Second"]) {
            w.run(isolation, &format!("git config --global user.name {name}")).ok();
            w.run(isolation, "git config user.name; git config alias.own").prints(&format!("{name}\nstatus"));
            for rule in ["~/.config/git", "'~/.config/g*'"] {
                w.run(&format!("{isolation} --deny {rule}"), "git config user.email && ! git config alias.own").prints("user@example.test");
            }
        }
    }
}
