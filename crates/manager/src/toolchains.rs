//! What tells a command's tools which version to be, and how to draw on the terminal.

use std::path::{Path, PathBuf};

use holdpen_model::RawPath;
use holdpen_model::rules::{PNPM_SETTINGS, PNPM_STORE};

use crate::HostEnvironment;

/// They choose among the host's programs, so a container or a pod does not get them.
const CHOOSING: &str = "SHELL EDITOR VISUAL PAGER RUSTUP_TOOLCHAIN GOTOOLCHAIN PYENV_VERSION RBENV_VERSION NODENV_VERSION \
    NVM_BIN NVM_INC NVM_DIR CONDA_DEFAULT_ENV SDKMAN_DIR MISE_ENV CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES";
/// These do too, and what they name joins the runtime.
const NAMING: &str = "TERMINFO TERMINFO_DIRS JAVA_HOME GOROOT VIRTUAL_ENV PYENV_ROOT RBENV_ROOT ASDF_DIR ASDF_DATA_DIR \
    MISE_DATA_DIR VOLTA_HOME SDKMAN_CANDIDATES_DIR DOTNET_ROOT LOCALE_ARCHIVE";
/// Version managers look for these in each folder above the current one.
const VERSION_FILES: &str = ".tool-versions .python-version .node-version .nvmrc .ruby-version .java-version .sdkmanrc rust-toolchain rust-toolchain.toml";

pub fn is_kept(name: &str) -> bool {
    let picks_a_version =
        (name.starts_with("ASDF_") || name.starts_with("MISE_")) && name.ends_with("_VERSION");
    picks_a_version
        || name == "CONDA_PREFIX"
        || CHOOSING.split(' ').chain(NAMING.split(' ')).any(|kept| kept == name)
}

impl HostEnvironment {
    /// Also returns mise's settings, without the variables and tasks that they may hold.
    pub(crate) fn toolchain_files(&self, workspace: &Path) -> (Vec<PathBuf>, Vec<(RawPath, String)>) {
        let home = &self.folders.home;
        let mut paths: Vec<PathBuf> =
            NAMING.split(' ').chain(["SHELL"]).flat_map(|name| self.paths_in(name)).collect();
        paths.push(home.join(".terminfo"));
        paths.extend(
            self.paths_in("NVM_DIR")
                .flat_map(|nvm| ["nvm.sh", "nvm-exec", "alias"].map(|name| nvm.join(name))),
        );
        let mut above: Vec<&Path> = workspace.ancestors().skip(1).collect();
        above.extend((!above.contains(&&**home)).then_some(&**home));
        let mut of_mise =
            vec![(self.config_folder().join("mise/config.toml"), home.join(".config/mise/config.toml"))];
        for folder in above {
            // A command that once ran in that folder could have left a link to a secret.
            let is_plain = |file: &PathBuf| file.is_file() && (folder == home || !file.is_symlink());
            paths.extend(VERSION_FILES.split(' ').map(|name| folder.join(name)).filter(is_plain));
            of_mise.extend(["mise.toml", ".mise.toml"].map(|name| (folder.join(name), folder.join(name))));
        }
        let tools_of = |(file, inside): (PathBuf, PathBuf)| {
            let text = holdpen_sys::files::read_regular(&file, 1 << 20).ok()?;
            Some((RawPath(inside), tables_of_tools(&String::from_utf8_lossy(&text))))
        };
        let settings: Vec<_> = of_mise.into_iter().filter_map(tools_of).collect();
        paths.extend((!settings.is_empty()).then(|| home.join(".local/share/mise/installs")));
        (paths, settings.into_iter().chain(self.pnpm_settings(workspace)).collect())
    }

    /// pnpm notes its store's path in a project, and will not work there with another. The sandbox has a store of its
    /// own, which keeps the usual path even where the private home folder does not.
    fn pnpm_settings(&self, workspace: &Path) -> Option<(RawPath, String)> {
        let home = &self.folders.home;
        let is_used =
            workspace.join("pnpm-lock.yaml").exists() || self.find_program("pnpm".as_ref()).is_some();
        let text = format!("store-dir={}\n", home.join(PNPM_STORE).to_str().filter(|_| is_used)?);
        Some((RawPath(home.join(PNPM_SETTINGS)), text))
    }

    /// What `--ssh-agent` lends: all that ssh needs, apart from a private key.
    pub(crate) fn ssh_files(&self) -> Vec<PathBuf> {
        let own = std::fs::read_dir(self.folders.home.join(".ssh"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let is_public = |path: &PathBuf| {
            path.extension().is_some_and(|ending| ending == "pub")
                || ["config", "known_hosts"].iter().any(|name| path.ends_with(name))
        };
        own.filter(is_public).chain(["/etc/ssh/ssh_known_hosts".into()]).collect()
    }
}

fn tables_of_tools(text: &str) -> String {
    let mut is_kept = false;
    let keep = |line: &&str| {
        if let Some(name) = line.trim_start_matches(['\u{feff}', ' ', '\t']).strip_prefix('[') {
            is_kept = ["tools", "alias", "tool_alias"]
                .iter()
                .any(|kept| name.trim_start_matches('[').starts_with(kept));
        }
        is_kept
    };
    text.split_inclusive('\n').filter(keep).collect()
}
