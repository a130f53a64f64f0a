//! What a command takes from the process that asks for it: its folders, and a little of its environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use holdpen_backends::spell_paths;
use holdpen_model::backend::{Backend, Machine, POD_WORKSPACE, WorkspaceKind};
use holdpen_model::command::{Caller, Invocation, Proxies, SANDBOX_VARIABLE, Wiring};
use holdpen_model::policy::{EnvRule, EnvValues, Folders};
use holdpen_model::sandbox::Sandbox;
use holdpen_model::{Error, RawPath, RawString, Result};
use holdpen_snapshot::fork::Relocation;
use holdpen_sys::disk;

use crate::WorkspaceFolders;
use crate::registries::Registries;

const KEPT: &str = "PATH CI USER LOGNAME LANG LANGUAGE TZ TERM TERM_PROGRAM TERM_PROGRAM_VERSION COLORTERM NO_COLOR FORCE_COLOR COLUMNS LINES RUSTUP_HOME";
/// These name certificates, which join the runtime.
pub(crate) const CERTIFICATE_VARIABLES: &str = "SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE \
    CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT CARGO_HTTP_CAINFO";
/// Where no host is allowed, these tools would spend up to a minute on trying again.
const RETRY_VARIABLES: [&str; 3] = ["NPM_CONFIG_FETCH_RETRIES", "PIP_RETRIES", "CARGO_NET_RETRY"];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// For a user without a home folder, as in many containers.
const SPARE_HOME: &str = "/home/sandbox";

#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct HostEnvironment {
    pub folders: Folders,
    variables: BTreeMap<String, OsString>,
    umask: u32,
    /// Whoever gives a command's variables is not this host's user, so no path in them is read.
    pub(crate) is_for_a_tenant: bool,
}

/// One command, as its user asks for it.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// The program and its arguments.
    pub argv: Vec<OsString>,
    /// Relative to the workspace.
    pub cwd: Option<PathBuf>,
    /// Variables for this command. A name without a value is read from this process.
    pub env: Vec<(String, Option<OsString>)>,
    /// In milliseconds. Without one, the sandbox's own applies. `Some(None)` lifts that.
    pub timeout: Option<Option<u64>>,
    /// Host files that are lent to the command, read-only.
    pub programs: Vec<PathBuf>,
    #[doc(hidden)]
    pub wiring: Wiring,
    #[doc(hidden)]
    pub ticket: Option<String>,
    /// Setting it gives up a start that waits for an approval.
    #[doc(hidden)]
    pub cancel: Option<Arc<AtomicBool>>,
}

impl Job {
    /// Gives it `/dev/null` as its input. Otherwise it gets a pipe, which a tool like `rg` reads in place of the files.
    pub fn without_input(mut self) -> Self {
        self.wiring.lacks_input = true;
        self
    }
}

impl HostEnvironment {
    pub fn of_this_process() -> Result<Self> {
        let named = |(name, value): (OsString, OsString)| {
            let name = name.into_string().ok()?;
            // Windows ignores their case, and writes `Path`.
            Some((if cfg!(windows) { name.to_uppercase() } else { name }, value))
        };
        let mut variables: BTreeMap<String, OsString> = std::env::vars_os().filter_map(named).collect();
        variables.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
        // Windows gives it as it was typed, with links and short names.
        let current = std::env::current_dir()
            .and_then(|folder| if cfg!(windows) { disk::real_path(folder) } else { Ok(folder) });
        let current = current.map_err(|cause| {
            Error::invalid(format!("cannot find the current folder: {cause}; change to one that exists"))
        })?;
        let home = std::env::home_dir().filter(|home| home.is_absolute() && home.parent().is_some());
        let folders = Folders { current, home: home.unwrap_or_else(|| SPARE_HOME.into()) };
        Ok(Self { folders, variables, umask: disk::umask(), is_for_a_tenant: false })
    }

    pub fn without_variables(folders: Folders) -> Self {
        Self { folders, variables: BTreeMap::new(), umask: 0o022, is_for_a_tenant: false }
    }

    /// For a command that works on a copy of the current folder.
    pub(crate) fn relocate(&mut self, relocation: &Relocation) {
        self.folders.current = relocation.apply(&self.folders.current).into();
        self.variables.values_mut().for_each(|value| *value = relocation.apply(&value));
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(name).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn config_folder(&self) -> PathBuf {
        self.variable("XDG_CONFIG_HOME").map_or_else(|| self.folders.home.join(".config"), PathBuf::from)
    }

    fn proxy_setting(&self, name: &str) -> Option<String> {
        self.variable(&name.to_lowercase()).or(self.variable(name))?.to_str().map(str::to_owned)
    }

    pub(crate) fn paths_in(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.variable(name).into_iter().flat_map(std::env::split_paths).filter(|path| path.is_absolute())
    }

    pub(crate) fn find_program(&self, name: &OsStr) -> Option<PathBuf> {
        if name.as_encoded_bytes().iter().any(|byte| std::path::is_separator(char::from(*byte))) {
            return Some(self.folders.current.join(name));
        }
        let mut name = name.to_owned();
        name.push(std::env::consts::EXE_SUFFIX);
        self.paths_in("PATH").map(|folder| folder.join(&name)).find(|path| path.is_file())
    }

    /// The host's programs run on no other machine.
    pub(crate) fn program_to_lend(&self, sandbox: &Sandbox, name: &OsStr) -> Option<PathBuf> {
        let is_here = sandbox.backend().machine() == Machine::Host;
        self.find_program(name).filter(|_| is_here)
    }

    /// The `PATH` of a command that starts in `cwd`. An engine elsewhere adds its own machine's.
    pub(crate) fn search_path(&self, sandbox: &Sandbox, cwd: &Path) -> impl Iterator<Item = PathBuf> {
        let own = sandbox
            .policy
            .settings
            .layout
            .as_ref()
            .map(|_| WorkspaceFolders::of(&sandbox.root_path).programs(cwd));
        let is_here = sandbox.backend().machine() == Machine::Host;
        own.into_iter().flatten().chain(self.paths_in("PATH").filter(move |_| is_here))
    }

    /// The user's shell, where the host's programs run.
    pub fn shell_job(&self, sandbox: &Sandbox) -> Job {
        let own = self.variable("SHELL").filter(|_| sandbox.backend().machine() == Machine::Host);
        let of_the_image =
            ["/bin/sh", "-c", "[ -x /bin/bash ] && exec /bin/bash; exec /bin/sh"].map(OsString::from);
        let argv = own.map_or(of_the_image.into(), |shell| vec![shell.into()]);
        Job { argv, programs: own.map(PathBuf::from).into_iter().collect(), ..Job::default() }
    }

    /// What the paths of a policy start from.
    pub(crate) fn folders_under(&self, backend: Backend) -> Folders {
        let current = if backend.workspace_kind() == WorkspaceKind::Pod {
            POD_WORKSPACE.into()
        } else {
            self.folders.current.clone()
        };
        Folders { current, home: self.folders.home.clone() }
    }

    pub(crate) fn caller(&self, sandbox: &Sandbox, mut registries: Registries) -> Caller {
        let is_local = sandbox.backend().workspace_kind() == WorkspaceKind::InPlace;
        let is_on_host = sandbox.backend().machine() == Machine::Host;
        let (mut lent, settings) =
            if is_on_host { self.toolchain_files(&sandbox.root_path) } else { Default::default() };
        registries.files.extend(settings);
        let has_agent = sandbox.policy.permissions.ssh_agent;
        lent.extend(has_agent.then(|| self.ssh_files()).into_iter().flatten());
        let sockets: Vec<RawPath> =
            self.paths_in("SSH_AUTH_SOCK").filter(|_| has_agent).map(RawPath).collect();
        let lacks_agent = has_agent && sockets.is_empty();
        let python = sandbox.policy.settings.layout.iter().filter_map(|layout| layout.python.clone());
        let certificates = CERTIFICATE_VARIABLES.split(' ').flat_map(|name| self.paths_in(name));
        let rustup = self
            .paths_in("RUSTUP_HOME")
            .filter(|_| sandbox.backend().machine() == Machine::Host)
            .flat_map(|home| ["toolchains", "settings.toml"].map(|name| home.join(name)));
        let is_here = |folder: &PathBuf| {
            *folder != self.folders.current
                && disk::real_path(folder).is_ok_and(|real| real == self.folders.current)
        };
        let logical_folder = self.variable("PWD").map(PathBuf::from).filter(|folder| folder.is_absolute());
        Caller {
            home: RawPath::new(&self.folders.home),
            user_name: self.variable("USER").and_then(OsStr::to_str).map(str::to_owned),
            path: self.paths_in("PATH").map(RawPath).chain(python).collect(),
            tool_paths: certificates
                .chain(rustup)
                .chain(lent)
                .map(RawPath)
                .chain(registries.certificates)
                .filter(|_| is_local)
                .collect(),
            logical_folder: logical_folder.filter(|folder| is_local && is_here(folder)).map(RawPath),
            sockets,
            shell: self.variable("SHELL").filter(|_| is_on_host).and_then(OsStr::to_str).map(str::to_owned),
            // File times come from a clock that may lag by 10 ms.
            untouched_before: match sandbox.one_off {
                true => Some(holdpen_sys::files::file_clock()),
                false => SystemTime::from(sandbox.created_at).checked_sub(Duration::from_millis(20)),
            },
            warnings: lacks_agent
                .then(|| "--ssh-agent found no agent in SSH_AUTH_SOCK; start one with `eval $(ssh-agent)`, and run `ssh-add`".into())
                .into_iter()
                .collect(),
            umask: self.umask,
            settings_files: registries.files,
            trust_files: Vec::new(),
            proxies: Proxies {
                http: self.proxy_setting("HTTP_PROXY"),
                https: self.proxy_setting("HTTPS_PROXY"),
                exempt: self.proxy_setting("NO_PROXY").unwrap_or_default(),
            },
        }
    }

    /// `values` are those that the sandbox's policy gave to its variables.
    pub(crate) fn invocation(&self, sandbox: &Sandbox, values: &EnvValues, job: Job) -> Invocation {
        let mut registries = self.registries(&sandbox.policy.settings.profiles);
        let mut for_tools = std::mem::take(&mut registries.variables);
        if !sandbox.policy.permissions.may_connect() && sandbox.backend() != Backend::None {
            for_tools.extend(RETRY_VARIABLES.map(|name| (name, "0".into())));
        }
        // mise keeps what you have trusted in your home folder, and inside the wall it may trust anything.
        for_tools.extend(
            self.find_program("mise".as_ref())
                .map(|_| ("MISE_TRUSTED_CONFIG_PATHS", "/".into()))
                .filter(|_| sandbox.backend() != Backend::None),
        );
        let mut caller = self.caller(sandbox, registries);
        caller.warnings.extend(job.argv.iter().find_map(|word| passed_descriptor(word)));
        let is_kept = |name: &str| {
            name.starts_with("LC_")
                || (sandbox.backend().machine() == Machine::Host && crate::toolchains::is_kept(name))
                || (sandbox.policy.permissions.ssh_agent && name == "SSH_AUTH_SOCK")
                || KEPT.split(' ').chain(CERTIFICATE_VARIABLES.split(' ')).any(|kept| kept == name)
        };
        let is_foreign = |name: &str| {
            (sandbox.backend().machine() != Machine::Host && ["PATH", "RUSTUP_HOME"].contains(&name))
                || (sandbox.backend().workspace_kind() == WorkspaceKind::Pod
                    && CERTIFICATE_VARIABLES.split(' ').any(|one| one == name))
        };
        let kept = self.variables.iter().filter(|(name, _)| is_kept(name) && !is_foreign(name));
        let mut env: EnvValues = kept.map(|(name, value)| (name.clone(), RawString::new(value))).collect();

        for (_, paths) in
            env.iter_mut().filter(|(name, _)| CERTIFICATE_VARIABLES.split(' ').any(|one| one == *name))
        {
            paths.0 = spell_paths(&sandbox.policy, std::mem::take(&mut paths.0));
        }
        env.extend(for_tools.into_iter().map(|(name, value)| (name.into(), RawString::new(value))));

        let cwd: PathBuf = sandbox.root_path.join(job.cwd.unwrap_or_default()).components().collect();
        let logical = caller.logical_folder.as_deref().filter(|_| cwd == self.folders.current);
        let shown_cwd: &Path = logical.unwrap_or(&cwd);
        if let Some(layout) = &sandbox.policy.settings.layout {
            let path = std::env::join_paths(self.search_path(sandbox, &cwd)).map(|path| ("PATH", path));
            let own = WorkspaceFolders::variables(&sandbox.root_path, layout).into_iter().chain(path);
            env.extend(
                own.map(|(name, value)| (name.into(), RawString(spell_paths(&sandbox.policy, value)))),
            );
        }
        env.insert("PWD".into(), RawString::new(shown_cwd));
        let is_in_workspace = sandbox.policy.settings.home_is_workspace;
        env.insert(
            "HOME".into(),
            RawString::new(if is_in_workspace { &sandbox.root_path.0 } else { &self.folders.home }),
        );

        let stored = sandbox.policy.permissions.env.iter();
        let stored = stored.map(|name| EnvRule { name: name.clone(), value: values.get(name).cloned() });
        let mut secret_names = Vec::new();
        for EnvRule { name, value } in stored
            .chain(job.env.into_iter().map(|(name, value)| EnvRule { name, value: value.map(RawString) }))
        {
            if let Some(value) = value.or_else(|| self.variables.get(&name).map(RawString::new)) {
                env.insert(name.clone(), value);
                secret_names.push(name);
            }
        }
        env.insert(SANDBOX_VARIABLE.into(), RawString::new(&sandbox.id));
        Invocation {
            argv: job.argv.into_iter().map(RawString).collect(),
            cwd: RawPath(cwd),
            env,
            secret_names,
            caller,
            programs: job.programs.into_iter().map(RawPath).collect(),
            timeout: job.timeout.unwrap_or(sandbox.policy.settings.timeout),
            wiring: job.wiring,
            ticket: job.ticket.unwrap_or_default(),
            interception: None,
            is_file_method: false,
        }
    }
}

/// For `diff <(a) <(b)`, where the caller's shell passes a descriptor and names it by a path.
fn passed_descriptor(word: &OsStr) -> Option<String> {
    let path = word.to_str()?.rsplit('=').next()?;
    let number: u32 = path.strip_prefix("/dev/fd/").or(path.strip_prefix("/proc/self/fd/"))?.parse().ok()?;
    (number > 2).then(|| {
        format!("{path} is a descriptor of your shell, and none enters the sandbox; pipe it to standard input, or move the `<(…)` into `bash -c`")
    })
}
