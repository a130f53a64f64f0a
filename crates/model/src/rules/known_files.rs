//! What holdpen knows about files by their names: which run code, hold secrets or are optional.

use std::path::Path;

/// Files through which a command could run code on the host later, relative to a writable grant.
pub const PROTECTED_NAMES: &[&str] = &[
    ".githooks",
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".bash_logout",
    ".profile",
    ".zshrc",
    ".zshenv",
    ".zprofile",
    ".zlogin",
    ".config/fish/config.fish",
    ".gitconfig",
    ".envrc",
    ".vscode/tasks.json",
    ".vscode/settings.json",
    ".vscode/launch.json",
    ".vscode/mcp.json",
    ".idea/workspace.xml",
    ".mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".codex/rules",
    ".cursor/mcp.json",
    ".cursor/hooks.json",
    ".gemini/settings.json",
    ".gemini/.env",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
    ".aider.conf.yml",
    "holdpen.toml",
];

/// The hooks folder of any repository or submodule, if `path` is a hook in it. git never runs samples.
pub(super) fn hook_of(path: &Path) -> Option<&Path> {
    let hooks = path.parent().filter(|folder| folder.ends_with("hooks"))?;
    let git_folder = hooks.parent()?;
    let in_git =
        git_folder.ends_with(".git") || git_folder.ancestors().any(|up| up.ends_with(".git/modules"));
    (in_git && path.extension().is_none_or(|ending| ending != "sample")).then_some(hooks)
}

const CREDENTIALS: &[(&str, &str)] = &[
    (".ssh", "SSH keys"),
    (".gnupg", "GPG keys"),
    (".aws", "AWS credentials"),
    (".azure", "Azure credentials"),
    (".config/gcloud", "Google Cloud credentials"),
    (".config/gh", "a GitHub token"),
    (".kube", "Kubernetes credentials"),
    (".docker", "Docker registry passwords"),
    (".netrc", "passwords"),
    (".pgpass", "database passwords"),
    (".git-credentials", "git passwords"),
    (".npmrc", "npm tokens"),
    (".pypirc", "PyPI tokens"),
    (".cargo/credentials", "crates.io tokens"),
    (".cargo/credentials.toml", "crates.io tokens"),
    (".m2/settings.xml", "Maven passwords"),
    (".password-store", "passwords"),
    (".local/share/keyrings", "passwords"),
    (".mozilla", "browser passwords and cookies"),
    (".config/google-chrome", "browser passwords and cookies"),
    (".config/chromium", "browser passwords and cookies"),
    (".claude/.credentials.json", "an API token"),
    (".codex/auth.json", "an API token"),
    (".vault-token", "a Vault token"),
    (".bash_history", "typed commands and passwords"),
    (".zsh_history", "typed commands and passwords"),
    ("etc/shadow", "password hashes"),
    ("etc/gshadow", "password hashes"),
    ("etc/ssl/private", "private keys"),
    ("run/secrets", "secrets"),
];

/// What kind of secret tools keep at the path, if any.
pub fn known_credential(path: &Path) -> Option<&'static str> {
    let mut names = path.iter();
    loop {
        let (rest, name) = (names.clone(), names.next()?.as_encoded_bytes());
        let is_it = |store: &str| store.as_bytes().starts_with(name) && rest.as_path().starts_with(store);
        // Each read is put to this test, so most names must fail it at a glance.
        if matches!(name, [b'.', ..] | b"etc" | b"run")
            && let Some((_, what)) = CREDENTIALS.iter().find(|(store, _)| is_it(store))
        {
            return Some(what);
        }
    }
}

/// The same, or what its name suggests.
pub fn credential(path: &Path) -> Option<&'static str> {
    known_credential(path).or_else(|| {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let is_key = [".pem", ".key", ".p12", ".pfx", "_key"].iter().any(|ending| name.ends_with(ending));
        let is_secret = ["secret", "credential", "token", "password"].iter().any(|word| name.contains(word));
        match () {
            () if is_key || name.starts_with("id_") => Some("a private key"),
            () if is_secret || name == ".env" || name.starts_with(".env.") => Some("secrets"),
            () => None,
        }
    })
}

/// Settings and caches that tools look for in the home folder or above a project, and do without.
const OPTIONAL: &str = "\
    .cache .npm .npmrc .yarnrc .yarnrc.yml .node_modules .node-version .nvmrc .browserslistrc node_modules \
    package.json tsconfig.json .pip pip.conf .pydistutils.cfg .python-version .python_history __pycache__ \
    pyproject.toml setup.cfg tox.ini pytest.ini .tool-versions .cargo/config .cargo/config.toml \
    .cargo/registry .cargo/git .cargo/env .cargo/.global-cache .cargo/.package-cache Cargo.toml \
    rust-toolchain rust-toolchain.toml go.work .config/go .config/git .config/pip .config/uv .gitconfig .git \
    .gitignore .gitattributes .editorconfig .bashrc .bash_profile .profile .inputrc .terminfo .curlrc \
    .wgetrc .vimrc .viminfo .lesshst .sqliterc .local/lib .local/state .ssh/config .ssh/known_hosts \
    .fonts .fonts.conf .fontconfig .local/share/fonts .config/fontconfig .config/matplotlib .config/pnpm .config/mise \
    .local/share/pnpm .local/share/uv .bunfig.toml .gdbinit .tmux.conf .psqlrc .jupyter .ipython .m2/repository";

/// The same among the system's files.
const OPTIONAL_OF_THE_SYSTEM: &str = "\
    /sys /run /dev /var/lib /var/cache /etc/npmrc /etc/pip.conf /etc/xdg /etc/ssh/ssh_config /etc/profile \
    /etc/profile.d /etc/bash.bashrc /etc/zsh /etc/host.conf /etc/gai.conf /etc/machine-id /etc/selinux \
    /etc/lsb-release /etc/ld.so.preload /etc/gitattributes /etc/vim /etc/wgetrc /etc/gnutls /etc/gss \
    /etc/krb5.conf /etc/ldap /etc/magic /etc/mtab /etc/fstab /etc/dpkg /etc/apt /etc/default/locale \
    /etc/debian_version /etc/redhat-release /etc/alpine-release /etc/arch-release /etc/issue \
    /etc/matplotlibrc /etc/tmux.conf /etc/shells /etc/login.defs /etc/hostname /etc/jupyter /etc/ipython /etc/ld.so.conf.d \
    /etc/debuginfod /etc/papersize /etc/libpaper.d /etc/perl /etc/inputrc /etc/vulkan /etc/opt /etc/environment";

/// Whether tools look for `path` unasked. Refusing such a look is logged, but worth no message.
pub fn is_optional_setting(path: &Path) -> bool {
    let of_the_system = OPTIONAL_OF_THE_SYSTEM.split(' ').any(|name| path.starts_with(name));
    (of_the_system && credential(path).is_none())
        || path.ancestors().any(|up| OPTIONAL.split(' ').any(|name| up.ends_with(name)))
}

/// The same, for a command in `workspace`. Tools look upwards and in the home folder, so a sibling's `Cargo.toml` is
/// no such look: something has named it.
pub fn is_probe_from(workspace: &Path, home: &Path, path: &Path) -> bool {
    let is_searched = |folder: &Path| workspace.starts_with(folder) || folder == home;
    let is_hidden_in_home =
        path.strip_prefix(home).is_ok_and(|rest| rest.as_os_str().as_encoded_bytes().starts_with(b"."));
    is_optional_setting(path)
        && (is_hidden_in_home
            || OPTIONAL_OF_THE_SYSTEM.split(' ').any(|name| path.starts_with(name))
            || path.iter().any(|name| name == "__pycache__")
            || path
                .ancestors()
                .skip(1)
                .find(|up| is_searched(up))
                .is_some_and(|folder| OPTIONAL.split(' ').any(|name| path.starts_with(folder.join(name)))))
}

/// Caches that libraries try to write among the system's files, and do without.
pub fn is_optional_cache(path: &Path) -> bool {
    path.starts_with("/var/cache/fontconfig")
        || path.iter().any(|name| name == "__pycache__" || name.as_encoded_bytes().starts_with(b".uuid"))
}

/// Tools look for these above a project, and a build that belongs to a wider one fails without them.
pub fn is_project_file(path: &Path) -> bool {
    ["Cargo.toml", "package.json", "pyproject.toml", "tsconfig.json", "go.work"]
        .iter()
        .any(|name| path.ends_with(name))
        && !path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// A device of NVIDIA, of AMD, of any other GPU with a kernel driver, or of WSL.
pub fn is_gpu(path: &Path) -> bool {
    let name = path.strip_prefix("/dev").ok().and_then(|rest| rest.iter().next()?.to_str());
    name.is_some_and(|name| name.starts_with("nvidia") || ["dri", "kfd", "dxg"].contains(&name))
}

/// Beneath the home folder. pnpm writes its whole path into a project, and refuses to work there with any other.
pub const PNPM_STORE: &str = ".local/share/pnpm/store";
pub const PNPM_SETTINGS: &str = ".config/pnpm/rc";

const OUTPUT_FOLDERS: &str = "node_modules target dist build out obj coverage __pycache__ site-packages .venv venv \
    .npm .tox .nox .cache .pytest_cache .mypy_cache .ruff_cache .gradle .next .nuxt .svelte-kit .turbo .parcel-cache \
    _build .build CMakeFiles";

/// Whether builds and package managers fill folders of this name.
pub fn is_output_folder(name: &std::ffi::OsStr) -> bool {
    OUTPUT_FOLDERS.split(' ').any(|listed| name == listed)
}
