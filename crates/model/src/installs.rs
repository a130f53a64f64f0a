//! Recognises package installs from a command's arguments. A program can always install by other
//! means, so this is a guardrail, and the network rules are the wall.

use crate::policy::Approval;
use crate::policy::PermissionType::{self, InstallNpm, InstallPython, InstallSystem};

/// Its names, its type, the words that make it install, and what it reads where no package is named.
const INSTALLERS: [(&str, PermissionType, &str, &str); 9] = [
    (
        "npm npm-cli pnpm bun",
        InstallNpm,
        "install i in add ci clean-install install-test it update up",
        "package.json",
    ),
    ("yarn yarnpkg", InstallNpm, "install add upgrade up", "package.json"),
    ("pip pipx", InstallPython, "install", "pyproject.toml"),
    ("uv poetry pdm pipenv", InstallPython, "install add sync", "pyproject.toml"),
    ("conda mamba micromamba", InstallPython, "install create", "environment.yml"),
    ("apt apt-get aptitude dnf yum microdnf zypper snap", InstallSystem, "install reinstall in", "packages"),
    ("apk", InstallSystem, "add", "packages"),
    ("dpkg rpm", InstallSystem, "-i --install -U -ivh -Uvh", "packages"),
    ("pacman", InstallSystem, "-S -Sy -Syu -U", "packages"),
];
/// Flags whose next word is no package. After `-r` and `-e` it is, in effect.
const TAKES_A_VALUE: &str = "--prefix --registry --cache --tag --omit --include --workspace --filter --cwd --dir -C \
    --target -t --index-url -i --extra-index-url --find-links -f --constraint -c --python -p --root --group \
    --cache-dir --trusted-host --no-binary --only-binary --name -n --channel -o --loglevel --admindir --log";
/// Words that may come before the one that installs, as in `uv pip install`.
const LEADING: &str = "pip tool global";

fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// `/usr/bin/pip3.11` and `npm-cli.js` without their folder, version and ending.
fn plain_name(program: &str) -> &str {
    let name = program.rsplit('/').next().unwrap_or(program);
    name.split('.').next().unwrap_or(name).trim_end_matches(|c: char| c.is_ascii_digit())
}

/// One approval for each package, or for the manifest where none is named.
pub fn recognise(argv: &[String]) -> Vec<Approval> {
    let mut words = argv.iter().map(String::as_str);
    let mut program = words.next().map(plain_name).unwrap_or_default();
    while lists("node nodejs python sudo env", program) {
        program = words
            .find(|word| !word.starts_with('-') && !word.contains('='))
            .map(plain_name)
            .unwrap_or_default();
    }
    let Some((_, kind, verbs, manifest)) = INSTALLERS.iter().find(|(names, ..)| lists(names, program)) else {
        return Vec::new();
    };
    // Yarn installs when it is given nothing to do.
    let mut installs = lists("yarn yarnpkg", program) && words.clone().next().is_none();
    let mut packages = Vec::new();
    while let Some(word) = words.next() {
        match word {
            "--help" | "-h" if words.clone().next().is_none() && packages.is_empty() => return Vec::new(),
            _ if !installs && lists(verbs, word) => installs = true,
            _ if lists(TAKES_A_VALUE, word) => _ = words.next(),
            _ if word.starts_with('-') || (!installs && lists(LEADING, word)) => {}
            _ if installs => packages.push(word),
            _ => return Vec::new(),
        }
    }
    packages.extend(packages.is_empty().then_some(*manifest));
    packages
        .into_iter()
        .filter(|_| installs)
        .map(|name| Approval { kind: *kind, target: name.into() })
        .collect()
}

#[cfg(test)]
mod tests {
    fn found(line: &str) -> String {
        let approvals = super::recognise(&line.split(' ').map(String::from).collect::<Vec<_>>());
        let each = approvals.iter().map(|one| format!("{}={}", &one.kind.word()[16..], one.target));
        each.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_package_is_one_target() {
        for (line, expected) in [
            ("npm --prefix app install -D lodash @types/node@20", "npm=lodash npm=@types/node@20"),
            ("node /usr/lib/npm/bin/npm-cli.js ci", "npm=package.json"),
            ("yarn", "npm=package.json"),
            ("python3.11 -I -m pip install -i http://a.test flask -r dev.txt", "python=flask python=dev.txt"),
            ("uv pip install flask", "python=flask"),
            ("sudo A=1 apt-get -y install nginx", "system=nginx"),
            ("dpkg -i a.deb", "system=a.deb"),
        ] {
            assert_eq!(found(line), expected);
        }
    }

    #[test]
    fn other_uses_of_an_installer_are_no_install() {
        for line in [
            "npm run install",
            "npm test",
            "pip list",
            "apt show install",
            "dpkg -l",
            "make install",
            "node",
            "pip install --help",
        ] {
            assert_eq!(found(line), "");
        }
    }
}
