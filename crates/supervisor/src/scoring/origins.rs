//! Says whether a file is the user's, build output or the sandbox's own, just before a command destroys it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use holdpen_model::audit::Event;
use holdpen_model::risk::{HostFile, Origin};
use holdpen_model::rules::is_output_folder;
use holdpen_model::text::decode;
use holdpen_model::time::Timestamp;
use holdpen_sys::files::read_regular;
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

const OUTPUT_ENDINGS: [&str; 3] = ["o", "pyc", "class"];
/// A command can write these files, and a byte of globs can take hundreds in our memory.
const LARGEST_IGNORE_FILE: u64 = 32 << 10;
const MOST_IGNORE_BYTES: usize = 96 << 10;
const MOST_FOLDERS: usize = 4096;
const MOST_SPANS: usize = 10_000;
const MOST_MOVED: usize = 1024;

#[derive(Default)]
pub struct Origins {
    /// When commands ran. One that runs still has no end.
    spans: Vec<(Timestamp, Option<Timestamp>)>,
    /// Each folder's ignore rules, as they were before the running commands could change them.
    folders: HashMap<PathBuf, Folder>,
    ignore_bytes: usize,
    /// Where a command has moved the user's files, if they would count as build output there.
    moved: Vec<PathBuf>,
}

struct Folder {
    ignored: Option<Gitignore>,
    is_repository: bool,
}

impl Origins {
    /// For the first of any commands that run together.
    pub fn begin(&mut self, now: Timestamp) {
        (self.folders, self.ignore_bytes) = Default::default();
        self.spans.drain(..(self.spans.len() + 1).saturating_sub(MOST_SPANS));
        self.spans.push((now, None));
    }

    pub fn end(&mut self, now: Timestamp) {
        self.spans.last_mut().into_iter().for_each(|(_, end)| *end = Some(now));
    }

    pub fn add_earlier(&mut self, spans: impl Iterator<Item = (Timestamp, Timestamp)>) {
        self.spans.splice(..0, spans.map(|(start, end)| (start, Some(end))));
    }

    /// Reads the ignore rules that the event is about to change.
    pub fn keep_rules(&mut self, Event { target, details, .. }: &Event) {
        let target = details.resolved.as_ref().unwrap_or(target);
        for file in [target].into_iter().chain(&details.to).filter(|path| path.ends_with("/.gitignore")) {
            Path::new(&decode(file)).parent().map(|folder| self.folder(folder));
        }
    }

    /// For one of the user's files that is about to be moved.
    pub fn follow(&mut self, to: &Path, file: HostFile, home: &Path) {
        if self.moved.len() < MOST_MOVED && self.origin(to, file, home) != Origin::User {
            self.moved.push(to.into());
        }
    }

    pub fn origin(&mut self, path: &Path, file: HostFile, home: &Path) -> Origin {
        let grant: PathBuf = path.iter().take(file.grant_depth).collect();
        // A project may be called `build` too.
        let is_named_output = grant.file_name().is_some_and(is_output_folder);
        let is_output = (is_named_output || grant.iter().any(|name| name == ".cache"))
            && !self.folder(&grant).is_repository;
        let folders = if file.is_folder { path } else { path.parent().unwrap_or(path) };
        if self
            .spans
            .iter()
            .rev()
            .any(|(start, end)| file.born >= *start && end.is_none_or(|end| file.born <= end))
        {
            Origin::Sandbox
        } else if self.moved.iter().any(|place| path.starts_with(place)) {
            Origin::User
        } else if is_output
            || folders.iter().skip(file.grant_depth).any(is_output_folder)
            || path.extension().is_some_and(|ending| OUTPUT_ENDINGS.iter().any(|listed| ending == *listed))
        {
            Origin::Output
        } else if !path.iter().any(|name| name == ".git") && self.is_ignored(path, file, home) {
            Origin::Ignored
        } else {
            Origin::User
        }
    }

    /// The nearest rule wins. A repository of dotfiles in the home folder ignores everything, and is left out.
    fn is_ignored(&mut self, path: &Path, file: HostFile, home: &Path) -> bool {
        for up in path.ancestors().skip(1).take_while(|up| !home.starts_with(up)) {
            let folder = self.folder(up);
            match folder.ignored.as_ref().map(|rules| rules.matched_path_or_any_parents(path, file.is_folder))
            {
                Some(Match::Ignore(_)) => return true,
                Some(Match::Whitelist(_)) => return false,
                _ if folder.is_repository => return false,
                _ => {}
            }
        }
        false
    }

    fn folder(&mut self, path: &Path) -> &Folder {
        if self.folders.len() >= MOST_FOLDERS {
            self.folders.retain(|_, folder| folder.ignored.is_some());
        }
        if !self.folders.contains_key(path) {
            let texts = [".git/info/exclude", ".gitignore"]
                .map(|name| read_regular(&path.join(name), LARGEST_IGNORE_FILE).unwrap_or_default());
            let bytes: usize =
                texts.iter().map(|text| if text.is_empty() { 0 } else { text.len().max(256) }).sum();
            let ignored = (bytes > 0 && self.ignore_bytes + bytes <= MOST_IGNORE_BYTES).then(|| {
                self.ignore_bytes += bytes;
                compile(path, &texts)
            });
            let ignored = ignored.flatten();
            self.folders
                .insert(path.to_owned(), Folder { ignored, is_repository: path.join(".git").exists() });
        }
        &self.folders[path]
    }
}

fn compile(folder: &Path, texts: &[Vec<u8>]) -> Option<Gitignore> {
    let mut rules = GitignoreBuilder::new(folder);
    for text in texts {
        // git skips a line that it cannot read too.
        String::from_utf8_lossy(text)
            .trim_start_matches('\u{feff}')
            .lines()
            .for_each(|line| _ = rules.add_line(None, line));
    }
    rules.build().ok()
}
