//! Turns the `"LINE"` of `exec` into arguments.

use std::ffi::{OsStr, OsString};

/// Words that only a shell understands, or that it runs differently from the program of that name.
const SHELL_WORDS: &str = "! . : [ [[ alias bg break case cd command continue echo eval exec exit export false \
    fc fg for function getopts hash if jobs kill local printf pwd read readonly return set shift source test \
    time times trap true type ulimit umask unalias unset until wait while";

/// A line that is only a program and its words starts directly, so it needs no `exec` or `fork`.
pub fn arguments(line: &OsStr) -> Vec<OsString> {
    let is_program = |word: &String| !SHELL_WORDS.split(' ').any(|listed| listed == word);
    or_shell(line, line.to_str().and_then(plain_words).filter(|words| words.iter().take(1).all(is_program)))
}

/// As [`arguments`], for a caller who uses no shell, and to whom `echo` is a program.
pub fn words(line: &OsStr) -> Vec<OsString> {
    or_shell(line, line.to_str().and_then(plain_words))
}

fn or_shell(line: &OsStr, words: Option<Vec<String>>) -> Vec<OsString> {
    match words {
        Some(words) => words.into_iter().map(OsString::from).collect(),
        None => vec!["/bin/sh".into(), "-c".into(), "--".into(), line.to_owned()],
    }
}

fn plain_words(line: &str) -> Option<Vec<String>> {
    let mut open_quote = None;
    for c in line.chars() {
        match (open_quote, c) {
            (Some(quote), _) if c == quote => open_quote = None,
            (Some('"'), '$' | '`' | '\\') => return None,
            (None, '\'' | '"') => open_quote = Some(c),
            (None, _) if "|&;<>()$`\\*?[]{}~#\n\r".contains(c) => return None,
            _ => {}
        }
    }
    let words = shlex::split(line)?;
    (!words.first()?.contains('=')).then_some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_and_its_words_start_directly() {
        assert_eq!(arguments("grep -e 'a|b' \"c d\" ''".as_ref()), ["grep", "-e", "a|b", "c d", ""]);
    }

    #[test]
    fn operators_expansions_and_built_ins_need_a_shell() {
        for line in ["a | b", "ls *", "ls \"$HOME\"", "cd x", "A=1 env", "ls ~", "a\nb", "ls 'open", ""] {
            assert_eq!(arguments(line.as_ref()), ["/bin/sh", "-c", "--", line]);
        }
    }
}
