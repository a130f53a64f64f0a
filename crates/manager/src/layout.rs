//! The folders of an app's workspace, and the variables that make installs land in them.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use holdpen_backends::Tool;
use holdpen_backends::file_ops::{FileOperation, Runner};
use holdpen_model::backend::Machine;
use holdpen_model::policy::{Layout, Policy};
use holdpen_model::{OrLog, RawPath};
use holdpen_sys::disk::{set_mode, symlink};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Job, Manager, Result, Sandbox};

const ASK_PYTHON: &str = "import json, os, sys; \
    print(json.dumps([os.path.realpath(sys._base_executable), '%d.%d' % sys.version_info[:2]]))";
/// Takes the host's pip, or where it has none, installs Python's own copy on first use.
const PIP: &str = r#"#!/bin/sh
python=${0%/*}/python
"$python" -c 'import pip' 2>/dev/null || "$python" -m ensurepip --default-pip >&2
exec "$python" -m pip "$@"
"#;

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[doc(hidden)]
pub struct Folders {
    projects_path: RawPath,
    node_modules_path: RawPath,
    python_env_path: RawPath,
    bin_path: RawPath,
}

impl Folders {
    pub fn of(root: &Path) -> Self {
        let [projects_path, node_modules_path, python_env_path, bin_path] =
            ["projects", "node_modules", "python-env", "bin"].map(|name| RawPath(root.join(name)));
        Self { projects_path, node_modules_path, python_env_path, bin_path }
    }

    /// They come before the caller's own `PATH`.
    pub(crate) fn programs(&self, cwd: &Path) -> Vec<PathBuf> {
        let mut folders = vec![cwd.join("node_modules/.bin"), self.node_modules_path.join(".bin")];
        folders.dedup();
        folders.into_iter().chain([self.bin_path.0.clone(), self.python_env_path.join("bin")]).collect()
    }

    pub(crate) fn variables(root: &Path, layout: &Layout) -> Vec<(&'static str, OsString)> {
        let environment =
            layout.python.as_ref().map(|_| ("VIRTUAL_ENV", Self::of(root).python_env_path.0.into()));
        let of_npm =
            [("NPM_CONFIG_PREFIX", root.into()), ("NODE_PATH", root.join("lib/node_modules").into())];
        of_npm.into_iter().chain(environment).collect()
    }

    /// Only for a workspace in which no command has run yet.
    pub(crate) fn make(&self, python: Option<&Python>) -> io::Result<()> {
        [&self.projects_path, &self.node_modules_path, &self.python_env_path, &self.bin_path]
            .iter()
            .try_for_each(fs::create_dir)?;
        let Some(Python { program, version }) = python else { return Ok(()) };
        // As PEP 405 lays it out. `python -m venv` would take seconds.
        let (environment, programs) = (&self.python_env_path, self.python_env_path.join("bin"));
        fs::create_dir_all(environment.join(format!("lib/python{version}/site-packages")))?;
        fs::create_dir(&programs)?;
        let home = program.with_file_name("");
        let settings =
            format!("home = {}\ninclude-system-site-packages = true\nversion = {version}\n", home.display());
        fs::write(environment.join("pyvenv.cfg"), settings)?;
        ["python", "python3"].iter().try_for_each(|name| symlink(program, programs.join(name)))?;
        ["pip", "pip3"]
            .map(|name| programs.join(name))
            .iter()
            .try_for_each(|pip| fs::write(pip, PIP).and_then(|()| set_mode(pip, 0o755)))
    }
}

impl Manager {
    /// npm installs into the nearest folder that has `package.json` or `node_modules`. For a new project, that would be
    /// the workspace.
    #[doc(hidden)]
    pub fn root_npm_in_its_project(&self, sandbox: &Sandbox, job: &Job) -> Result<()> {
        let words: Vec<&str> =
            job.argv.iter().filter_map(|word| word.to_str()).flat_map(str::split_whitespace).collect();
        let installs = words.windows(2).any(|pair| matches!(pair, ["npm", "install" | "i" | "add"]));
        let projects = Folders::of(&sandbox.root_path).projects_path;
        let name = job.cwd.as_ref().and_then(|cwd| cwd.strip_prefix(&projects).ok()?.iter().next());
        match name.filter(|_| installs && sandbox.policy.settings.layout.is_some()) {
            Some(name) => self.working_folder(sandbox, &projects.join(name).join("node_modules")).map(drop),
            None => Ok(()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Python {
    program: PathBuf,
    version: String,
}

impl Python {
    /// The interpreter behind the `python3` on `PATH`, which may be a shim or another environment's.
    pub fn find(policy: &Policy, runner: &Runner<'_>) -> Option<Self> {
        // Windows cannot make the links of an environment, which lead to a path of Linux.
        if cfg!(windows) {
            return None;
        }
        let read = |said: &[u8]| {
            serde_json::from_slice(said).ok().map(|(program, version)| Self { program, version })
        };
        if let Runner::Engine(_) = runner {
            return read(
                runner
                    .run::<String>(FileOperation::AskPython(ASK_PYTHON.into()))
                    .or_log("reach the engine")?
                    .or_log("ask the pod's Python")?
                    .as_bytes(),
            );
        } else if policy.settings.placement.backend.machine() != Machine::Host {
            return read(&holdpen_backends::ask_guest_python(policy, ASK_PYTHON)?);
        }
        static FOUND: Mutex<BTreeMap<OsString, Option<Python>>> = Mutex::new(BTreeMap::new());
        // It runs outside the wall.
        let mut python = Tool::search("python3", policy)?.command(["-I", "-c", ASK_PYTHON]);
        let mut found = FOUND.lock().unwrap_or_else(PoisonError::into_inner);
        found
            .entry(python.get_program().into())
            .or_insert_with(|| read(&python.output().or_log("ask Python for its version")?.stdout))
            .clone()
    }

    pub fn folder(&self) -> RawPath {
        RawPath::new(self.program.parent().unwrap_or(&self.program))
    }
}
