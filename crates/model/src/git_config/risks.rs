//! The settings through which a repository can make the host's git run a program.

use std::path::Path;

use super::syntax::{Setting, settings};
use crate::text::decode;

/// The last part of a key that names a program, or a folder of programs.
const PROGRAMS: &str = "hookspath fsmonitor editor pager askpass gitproxy helper program external textconv driver \
    uploadpack receivepack templatedir difffilter vcs browser viewer clean smudge process smtpserver httpd tunnel";
/// The sections in which `path` is a program, or more settings.
const WITH_PATHS: &str = "include includeif difftool mergetool browser man lfs";
/// An alias can replace one of the user's own. One of these, without an option that writes or runs, is harmless.
const PLAIN_COMMANDS: &str =
    "add blame branch checkout commit diff log reflog reset restore show stash status switch tag";
/// What `git lfs install` sets. It names the host's own git-lfs.
const OF_LFS: [&str; 3] = ["git-lfs clean -- %f", "git-lfs smudge -- %f", "git-lfs filter-process"];

/// Whether the setting can make git start a program, or read settings from elsewhere.
pub fn may_run(key: &str, value: &str) -> bool {
    let (section, name) =
        (key.split('.').next().unwrap_or_default(), key.rsplit('.').next().unwrap_or_default());
    let is_listed = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let is_switch = is_listed("true false yes no on off 0 1", &value.to_ascii_lowercase());
    match (section, name) {
        // git's keys are C strings, so a NUL makes it see another key than we do.
        _ if key.contains('\0') => true,
        ("core", "hookspath") => value != "/dev/null",
        _ if value.is_empty() => false,
        ("alias", _) => {
            let is_option = |word: &str| word.starts_with("--ou") || word.starts_with("--ex");
            let mut words = value.split(' ');
            !is_listed(PLAIN_COMMANDS, words.next().unwrap_or_default())
                || words.any(is_option)
                || value.contains(['"', '\'', '\\', '\t', '\n'])
        }
        ("pager", _) | ("core", "pager") => !is_switch && value != "cat",
        ("core", "fsmonitor" | "editor") => !is_switch,
        ("filter", _) if OF_LFS.contains(&value) => false,
        ("protocol", "allow") => key != "protocol.file.allow" && value != "never",
        ("submodule", "update") => value.starts_with('!'),
        // A tool's name is joined to a folder of git's, and that file is run.
        (_, "tool" | "guitool") => value.contains('/'),
        (_, "path") => is_listed(WITH_PATHS, section),
        _ => {
            is_listed(PROGRAMS, name)
                || ["cmd", "command", "hook"].iter().any(|end| name.ends_with(end))
                || value.starts_with("ext::")
        }
    }
}

/// The risky settings of the file at `path`. `is_writable` tells the folders that the sandbox may change anyway.
pub fn risks(path: &Path, text: &[u8], is_writable: &dyn Fn(&Path) -> bool) -> Vec<Setting> {
    let folder = path.parent().unwrap_or(path);
    if path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("commondir")) {
        let value = String::from_utf8_lossy(text).trim_end_matches(['\r', '\n']).to_owned();
        let is_usual = text.is_empty()
            || (value == "../.." && folder.parent().is_some_and(|up| up.ends_with("worktrees")));
        return (!is_usual)
            .then(|| Setting { key: "commondir".into(), value, span: 0..text.len() })
            .into_iter()
            .collect();
    }
    // A checkout writes wherever `core.worktree` says. Every submodule has one, which leads back into the project.
    let leads_out = |value: &str| {
        let mut place = std::path::PathBuf::new();
        for part in folder.join(decode(value)).components() {
            match part {
                std::path::Component::ParentDir => _ = place.pop(),
                _ => place.push(part),
            }
        }
        !is_writable(&place)
    };
    let is_risky = |Setting { key, value, .. }: &Setting| {
        may_run(key, value) || (key == "core.worktree" && leads_out(value))
    };
    settings(text).into_iter().filter(is_risky).collect()
}

/// Those of `after` that `before` lacks.
pub fn added_risks(
    path: &Path,
    before: &[u8],
    after: &[u8],
    is_writable: &dyn Fn(&Path) -> bool,
) -> Vec<Setting> {
    let (old, mut new) = (risks(path, before, is_writable), risks(path, after, is_writable));
    new.retain(|setting| {
        !old.iter().any(|other| (&other.key, &other.value) == (&setting.key, &setting.value))
    });
    new
}

/// The text with these of its settings turned into comments, so that nothing is lost.
pub fn disable(text: &[u8], settings: &[Setting]) -> Vec<u8> {
    let (mut result, mut copied) = (Vec::new(), 0);
    for Setting { span, .. } in settings {
        result.extend(&text[copied..span.start]);
        for line in text[span.clone()].split_inclusive(|byte| *byte == b'\n') {
            result.extend(b"# disabled by holdpen: ".iter().chain(line));
        }
        // A name without a value ends before its line does, and another may follow it there.
        result.extend((!result.ends_with(b"\n")).then_some(b'\n'));
        copied = span.end;
    }
    [&result, &text[copied..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_settings_that_can_run_a_program_are_risky() {
        let judge = |list: &str, expected: bool| {
            for (key, value) in list.split(", ").filter_map(|setting| setting.split_once('=')) {
                assert_eq!(may_run(key, value), expected, "{key}={value}");
            }
        };
        judge(
            "core.sshcommand=x, alias.st=!sh, include.path=x, includeif.gitdir:/.path=x, core.hookspath=true, core.hookspath=, \
             core.fsmonitor=./x, alias.st=-c core.pager=x log, alias.l=log --output=x, filter.a.clean=x, pager.log=x, \
             protocol.ext.allow=always, submodule.a.update=!x, diff.tool=../x, credential.helper=x, gpg.ssh.program=x",
            true,
        );
        judge(
            "remote.origin.url=https://a.test/r, alias.st=status -sb, core.fsmonitor=false, core.hookspath=/dev/null, \
             protocol.version=2, pager.branch=false, core.pager=cat, submodule.a.path=a, submodule.a.update=rebase, \
             filter.lfs.process=git-lfs filter-process, filter.lfs.required=true, diff.tool=vimdiff, credential.helper=",
            false,
        );
    }

    #[test]
    fn a_disabled_setting_is_kept_as_a_comment_and_no_other_changes() {
        let (path, inside) = (Path::new("/p/.git/config"), |path: &Path| path.starts_with("/p"));
        let before = "[core]\n\teditor = mine\n";
        let after = format!(
            "{before}[core] fsmonitor = a\\\n b\r\nworktree = ..\nworktree = ../..\n[pull]\nrebase = true"
        );
        let added = added_risks(path, before.as_bytes(), after.as_bytes(), &inside);
        let disabled = String::from_utf8(disable(after.as_bytes(), &added)).unwrap();
        let keys: Vec<String> =
            settings(disabled.as_bytes()).into_iter().map(|setting| setting.key).collect();
        assert_eq!(keys, ["core.editor", "core.worktree", "pull.rebase"]);
        assert!(
            disabled.contains("# disabled by holdpen: fsmonitor = a")
                && disabled.contains("holdpen: worktree = ../..")
        );
    }
}
