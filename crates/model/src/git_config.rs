//! Reads git's settings files without running git, which would obey them.

/// Each setting as `section.subsection.name` and its value. Section and name are lower case.
pub fn parse(text: &str) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    let mut section = String::new();
    let mut chars = text.chars().peekable();
    while let Some(first) = chars.next() {
        match first {
            '#' | ';' => drop(chars.find(|c| *c == '\n')),
            '[' => section = section_name(&mut chars),
            _ if first.is_ascii_alphabetic() => {
                let rest = std::iter::from_fn(|| chars.next_if(|c| c.is_ascii_alphanumeric() || *c == '-'));
                let name: String = [first].into_iter().chain(rest).collect();
                let line = value(&mut chars);
                let value = line.strip_prefix('=').map_or("true", str::trim_start);
                settings.push((format!("{section}.{}", name.to_lowercase()), value.to_owned()));
            }
            _ => {}
        }
    }
    settings
}

fn section_name(chars: &mut impl Iterator<Item = char>) -> String {
    let (mut name, mut quoted) = (String::new(), false);
    while let Some(c) = chars.next() {
        match c {
            '"' if quoted => quoted = false,
            '"' => (name, quoted) = (name + ".", true),
            '\\' if quoted => name.extend(chars.next()),
            _ if quoted => name.push(c),
            ']' => break,
            _ if c.is_whitespace() => {}
            _ => name.push(c.to_ascii_lowercase()),
        }
    }
    name
}

/// The rest of a line, without its quotes, escapes and comment.
fn value(chars: &mut impl Iterator<Item = char>) -> String {
    let (mut value, mut quoted) = (String::new(), false);
    while let Some(c) = chars.next() {
        match c {
            '\n' => break,
            '"' => quoted = !quoted,
            '\\' => value.extend(chars.find(|c| *c != '\r').filter(|c| *c != '\n')),
            '#' | ';' if !quoted => {
                chars.find(|c| *c == '\n');
                break;
            }
            _ => value.push(c),
        }
    }
    value.trim().to_owned()
}

/// Whether the setting can make git start a program, or read settings from elsewhere.
pub fn may_run(key: &str, value: &str) -> bool {
    const SECTIONS: &str = "include includeif filter pager hook protocol";
    const NAMES: &str = "hookspath fsmonitor editor pager askpass gitproxy helper program external textconv \
        driver uploadpack receivepack packobjectshook templatedir difffilter worktree vcs tool path";
    let (section, name) =
        (key.split('.').next().unwrap_or_default(), key.rsplit('.').next().unwrap_or_default());
    let is_listed = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    (is_listed(SECTIONS, section)
        || is_listed(NAMES, name)
        || name.ends_with("cmd")
        || name.ends_with("command"))
        || value.starts_with('!')
        || value.starts_with("ext::")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_comments_and_continued_lines_are_read_as_git_reads_them() {
        let text = "[User] Name = \"A ; B\" # c\r\n[diff \"a]B\"]\n\ttextconv = x\\\ny\n\tcached";
        let expected = [("user.name", "A ; B"), ("diff.a]B.textconv", "xy"), ("diff.a]B.cached", "true")];
        assert_eq!(parse(text), expected.map(|(key, value)| (key.to_owned(), value.to_owned())));
    }

    #[test]
    fn only_settings_that_name_a_program_are_risky() {
        assert!(
            may_run("core.sshcommand", "x") && may_run("alias.st", "!sh") && may_run("include.path", "x")
        );
        assert!(!may_run("remote.origin.url", "https://a.test/r") && !may_run("alias.st", "status"));
    }
}
