//! Which of the user's own git settings a sandbox gets: those that shape git's results, and none that holds a secret.

/// Other sections are for credentials, mail, proxies and other tools, which keep their tokens there.
const SECTIONS: &str = "add advice alias am apply author blame branch checkout clean clone color column commit committer \
    core diff difftool extensions feature fetch filter format fsck gc gpg grep help i18n index init interactive lfs log \
    mailmap merge mergetool notes pack pager pretty protocol pull push rebase receive repack rerere revert safe \
    sequence stash status submodule tag transfer url user versionsort worktree";
/// These lead to a secret, or to what cannot work inside.
const LEFT_OUT: &str = "core.askpass core.gitproxy core.fsmonitor init.templatedir lfs.storage";
const FILES: &str = "core.excludesfile core.attributesfile core.hookspath commit.template blame.ignorerevsfile \
    mailmap.file diff.orderfile gpg.ssh.allowedsignersfile gpg.ssh.revocationfile";
const SIGNING: &str = "commit.gpgsign tag.gpgsign tag.forcesignannotated push.gpgsign user.signingkey";
/// In a key, or before `=` or `:` in a value.
const SECRET_WORDS: [&str; 8] =
    ["token", "password", "passwd", "secret", "authorization", "apikey", "api_key", "api-key"];
const TOKEN_STARTS: [&str; 7] = ["bearer ", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xoxb-"];

fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

pub fn names_a_file(key: &str) -> bool {
    lists(FILES, key)
}

/// A program that only changes how things are shown or typed.
pub fn names_a_convenience(key: &str) -> bool {
    key.starts_with("pager.")
        || lists("core.pager core.editor sequence.editor interactive.difffilter diff.external", key)
}

fn may_hold_a_secret(key: &str, value: &str) -> bool {
    let both = format!("{key} {value}").to_lowercase();
    // The user's name in an ssh address, such as `git@`, is none.
    let has_login = both.split("://").skip(1).zip(both.split("://")).any(|(rest, before)| {
        let login = rest.split('/').next().and_then(|host| host.split_once('@'));
        login.is_some_and(|(login, _)| login.contains(':') || !before.ends_with("ssh"))
    });
    let is_plain = names_a_file(key) || lists("user.name user.email", key);
    let names_one = |word: &&str| {
        let is_given = |rest: &str| {
            rest.trim_start_matches(['"', '\'']).starts_with(['=', ':'])
                || rest.split(' ').nth(1).is_some_and(|next| next.len() >= 16)
        };
        (key.contains(word) && !key.starts_with("alias.")) || both.split(word).skip(1).any(is_given)
    };
    !is_plain
        && (has_login
            || SECRET_WORDS.iter().any(names_one)
            || TOKEN_STARTS.iter().any(|start| both.contains(start)))
}

/// `public_key` is the ssh key that the sandbox can sign with, through the agent.
pub fn select(
    mut settings: Vec<(String, String)>,
    has_agent: bool,
    public_key: Option<String>,
) -> Vec<(String, String)> {
    let last =
        |wanted: &str| settings.iter().rfind(|(key, _)| key == wanted).map(|(_, value)| value.as_str());
    let (signs, by_ssh) =
        (SIGNING.split(' ').any(|key| last(key).is_some()), last("gpg.format") == Some("ssh"));
    let finds_its_key = has_agent && last("user.signingkey").is_none();
    settings.retain(|(key, value)| {
        let names_a_signer =
            key == "user.signingkey" || (key.starts_with("gpg.") && key.ends_with("program"));
        lists(SECTIONS, key.split('.').next().unwrap_or_default())
            && !lists(LEFT_OUT, key)
            && !names_a_signer
            && (has_agent || key != "core.sshcommand")
            && !may_hold_a_secret(key, value)
    });
    match public_key.filter(|_| by_ssh) {
        Some(key) => settings.push(("user.signingkey".into(), key)),
        None if !signs || (by_ssh && finds_its_key) => {}
        // git asks this command for a key when it has to sign, prints what it says, and makes no commit.
        None => {
            let fix = match (by_ssh, has_agent) {
                (true, false) => "to allow it: --ssh-agent",
                (true, true) => "user.signingKey must name a key whose .pub file lies beside it",
                (false, _) => {
                    "GPG keys stay outside: sign with an ssh key and --ssh-agent, or use git -c commit.gpgSign=false"
                }
            };
            let refusal = format!(
                "sh -c 'printf \"\\nholdpen: git cannot sign in the sandbox\\nholdpen:   {fix}\\n\" >&2; exit 1'"
            );
            settings
                .extend([("gpg.format".into(), "ssh".into()), ("gpg.ssh.defaultkeycommand".into(), refusal)]);
        }
    }
    settings
}

/// As a settings file.
pub fn spell(settings: &[(String, String)]) -> String {
    let quoted =
        |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
    let lines = |(key, value): &(String, String)| {
        let (whole_section, name) = key.rsplit_once('.')?;
        let header = match whole_section.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", quoted(subsection)),
            None => whole_section.to_owned(),
        };
        Some(format!("[{header}]\n\t{name} = {}\n", quoted(value)))
    };
    settings.iter().filter_map(lines).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git_config::parse;

    fn settings(list: &str) -> Vec<(String, String)> {
        list.split(", ")
            .filter_map(|one| one.split_once('='))
            .map(|(key, value)| (key.into(), value.into()))
            .collect()
    }

    #[test]
    fn no_secret_is_carried() {
        let secret = "credential.helper=store, http.extraheader=x, github.oauth=x, alias.up=!TOKEN=x up, alias.in=!in --token 0123456789abcdef, url.https://x@a.test/.insteadof=a:, \
            alias.pr=!curl -H 'Authorization: x', lfs.url=https://u:p@a.test, url.ssh://u:p@a.test/.insteadof=b:";
        assert_eq!(select(settings(secret), false, None), []);
        let plain = settings(
            "user.name=Secret Agent, alias.find=log --grep=token, url.ssh://git@a.test/.insteadof=a:, alias.st=!f() { \"a\\b\"; }\n#; f",
        );
        assert_eq!(select(plain.clone(), false, None), plain);
        assert_eq!(parse(&spell(&plain)), plain);
    }
}
