//! Turns `--code` and `--file` into a command.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use holdpen_model::backend::Machine;
use holdpen_model::text::show;
use holdpen_model::{Error, ErrorCode, Result};

use crate::{HostEnvironment, Job, Sandbox};

const INTERPRETERS: [(&str, &str); 7] = [
    ("js mjs cjs ts mts cts", "node"),
    ("py", "python3"),
    ("sh", "sh"),
    ("bash", "bash"),
    ("rb", "ruby"),
    ("pl", "perl"),
    ("php", "php"),
];

impl HostEnvironment {
    pub fn code_job(&self, sandbox: &Sandbox, code: &OsStr) -> Result<Job> {
        if sandbox.backend().machine() == Machine::Host && self.find_program("node".as_ref()).is_none() {
            return Err(Error::failed(
                "--code is JavaScript, and Node is not on PATH; install Node, or give a command",
            ));
        }
        // In one word, so that code which starts with a dash is not read as a flag.
        let mut flag = OsString::from("--eval= ");
        flag.push(code);
        Ok(Job { argv: vec!["node".into(), flag], ..Job::default() })
    }

    /// A host file is run by its first line, or else by its extension.
    pub fn file_job(&self, file: &Path) -> Result<Job> {
        let (mut start, shown) = (Vec::new(), show(file));
        let read = holdpen_sys::disk::real_path(self.folders.current.join(file)).and_then(|real| {
            if !real.is_file() {
                return Err(std::io::Error::other("it is not a plain file"));
            }
            File::open(&real)?.take(256).read_to_end(&mut start).map(|_| real)
        });
        let real = read.map_err(|cause| {
            Error::new(
                ErrorCode::FileNotFound,
                format!("cannot read {shown}: {cause}; check the path after --file"),
            )
        })?;
        let start = String::from_utf8_lossy(&start);
        let by_extension = || {
            let extension = file.extension()?.to_ascii_lowercase();
            let known =
                INTERPRETERS.iter().find(|(endings, _)| endings.split(' ').any(|one| extension == one));
            known.map(|(_, program)| vec![*program])
        };
        let binary = || start.starts_with("\x7fELF").then(Vec::new);
        let words = shebang(&start).or_else(by_extension).or_else(binary).ok_or_else(|| {
            Error::invalid(format!(
                "{shown} has no known extension, such as .js, .py or .sh; give it a #! line"
            ))
        })?;
        let argv = words.into_iter().map(OsString::from).chain([real.clone().into()]).collect();
        Ok(Job { argv, programs: vec![real], ..Job::default() })
    }
}

/// `env` is left out where it only searches `PATH`, so that the file also runs where `exec` is denied.
fn shebang(start: &str) -> Option<Vec<&str>> {
    let line = start.trim_start_matches('\u{feff}').strip_prefix("#!")?.lines().next()?;
    match &line.split_whitespace().collect::<Vec<_>>()[..] {
        [] => None,
        [env, program, rest @ ..]
            if env.ends_with("/env") && !program.contains('=') && !program.starts_with('-') =>
        {
            Some([&[*program], rest].concat())
        }
        words => Some(words.to_vec()),
    }
}
