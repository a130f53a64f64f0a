//! Real tools work with no flag, and holdpen says nothing.

cases! {
    fn git_starts_a_repository_under_the_users_name(w) {
        w.sh("git config --global user.name 'Test User'; git config --global user.email user@example.test").ok();
        let script = "git init -q && echo a >a && git add -A && git commit -qm one && echo b >a && git stash -q \
                      && git remote add origin https://git.test/r.git";
        w.run("", script).ok().lacks("holdpen");
        w.sh("git log --format='%an %ae'; git remote; cat a").prints("Test User user@example.test\norigin\na");
    }

    fn git_works_from_a_subfolder_and_in_a_linked_worktree(w) {
        w.with_repository();
        w.sh("git worktree add -q ~/linked").ok();
        let commit = w.run_line("", "echo new >new && git add -A . && git commit -qm two && git status --short");
        w.sh(&format!("cd src && {commit}")).prints("").lacks("holdpen");
        w.sh(&format!("cd ~/linked && {commit}")).prints("").lacks("holdpen");
        w.sh("git log -1 --format=%s main; git log -1 --format=%s linked").prints("two\ntwo");
        w.sh(&format!("cd src && {}", w.run_line("", "echo x >../above"))).fails();
        w.sh(&format!("cd ~/linked && {}", w.run_line("", "echo x >~/project/.git/hooks/pre-commit"))).fails();
        assert!(!w.has("above") && !w.has(".git/hooks/pre-commit"));
    }

    fn npm_installs_and_tests_with_a_cache_of_its_own(w) {
        w.with_npm_project();
        w.sh("mkdir ~/.npm && echo mine >~/.npm/marker").ok();
        w.sh("holdpen run -- npm install ./greet-1.0.0.tgz").ok().lacks("holdpen");
        w.sh("holdpen run -- npm test").ok().says("hello").lacks("holdpen");
        w.run("", "ls ~/.npm").ok().says("_cacache").lacks("marker");
        w.sh("ls ~/.npm").prints("marker");
    }

    fn pip_installs_into_a_new_venv(w) {
        w.with_wheel();
        w.sh("holdpen run -- python3 -m venv .venv").ok().lacks("holdpen");
        w.sh("holdpen run -- .venv/bin/pip install ./greet-1.0-py3-none-any.whl").ok().lacks("holdpen:");
        w.sh("holdpen run -- .venv/bin/python -m greet").prints("hello");
        assert!(!w.home.join(".cache").exists());
    }

    fn make_builds_a_c_program(w) {
        w.with_makefile();
        w.sh("holdpen run -- make").ok().lacks("holdpen");
        w.sh("./hello").prints("hello");
    }

    fn rustups_cargo_builds_without_seeing_its_token(w) {
        w.with_rustup();
        w.sh("echo token >~/.cargo/credentials.toml").ok();
        let with_cargo = |line: &str| w.sh(&format!("PATH=~/.cargo/bin:$PATH; {line}"));
        with_cargo("holdpen run -- cargo init -q --name hello && holdpen run -- cargo build").ok().lacks("holdpen:");
        w.sh("target/debug/hello").prints("Hello, world!");
        with_cargo("holdpen run -- cat ~/.cargo/credentials.toml").fails().lacks("token\n");
        w.sh("ls -A ~/.cargo").prints("bin\ncredentials.toml");
    }
}
