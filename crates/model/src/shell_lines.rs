//! Finds the command that an agent has given to a shell, within the lines that the agent wraps round it.

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "fish"];
/// Parts of the lines that agents run for themselves, to learn about the shell and the machine.
const OF_START_UP: [&str; 6] = [
    "__cc_lib_",
    "SNAPSHOT_FILE=",
    "# Snapshot file",
    "/shell_snapshots/",
    "exit; \"$@\"",
    "command -v flock",
];

pub fn is_shell(program: &str) -> bool {
    SHELLS.contains(&program.rsplit('/').next().unwrap_or_default())
}

/// What follows `-c`, if this starts a shell with one.
pub fn given_to_a_shell(argv: &[String]) -> Option<&str> {
    let (program, rest) = argv.split_first()?;
    let count = rest.iter().take_while(|word| word.starts_with('-')).count();
    let has_line = rest[..count].iter().any(|word| !word.starts_with("--") && word.contains('c'));
    rest.get(count).filter(|_| has_line && is_shell(program)).map(String::as_str)
}

/// `None` for a line that is only the agent's own. `agent` is the name of its program.
pub fn unwrapped(agent: &str, line: &str) -> Option<String> {
    let word = |text: &str| shlex::Shlex::new(text).next();
    if line.contains("pwd -P >|") {
        return word(line.split_once("&& eval ")?.1);
    }
    if line.starts_with("shopt -u promptvars") {
        let body = line.split_once("' EXIT\n").and_then(|(_, rest)| rest.rsplit_once("\n)\n__code=$?"));
        return Some(body.map_or(line, |(body, _)| body).into());
    }
    if line.starts_with("__CODEX_SNAPSHOT") || line.starts_with("if . '") {
        let argv = shlex::split(line.split_once("\nexec ")?.1)?;
        return Some(given_to_a_shell(&argv).map_or_else(|| argv.join(" "), str::to_owned));
    }
    // Gemini wraps each command of its model, and runs dozens of bare lines as it starts.
    (agent != "gemini" && !OF_START_UP.iter().any(|part| line.contains(part))).then(|| line.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_wrapper_gives_its_command() {
        for (agent, line) in [
            (
                "claude",
                r#"source /h/shell-snapshots/a.sh && { 'eval' 'x'; } && eval 'echo '"'"'a'"'" < /dev/null && pwd -P >| /tmp/cwd"#,
            ),
            (
                "codex",
                "__CODEX_SNAPSHOT_A=1\nif . '/h/shell_snapshots/a'; then :; fi\n\nexec '/bin/bash' -c \"echo 'a'\"",
            ),
            (
                "gemini",
                "shopt -u promptvars; f=1\n(\n  trap 'jobs -p' EXIT\necho 'a'\n)\n__code=$?\nexit $__code",
            ),
            ("aider", "echo 'a'"),
        ] {
            assert_eq!(unwrapped(agent, line).as_deref(), Some("echo 'a'"), "{agent}");
        }
        assert_eq!(
            [unwrapped("gemini", "command -v vim"), unwrapped("claude", "SNAPSHOT_FILE=a")],
            [None, None]
        );
    }
}
