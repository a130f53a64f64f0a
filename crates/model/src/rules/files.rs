//! File rules as a tree of path components. The deepest rule on a path wins.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use globset::{GlobSet, GlobSetBuilder};

use super::known_files::hook_of;
use super::{Access, Cause, Verdict};
use crate::policy::Glob;
use crate::spelling::{IGNORES_CASE, borrowed, folded, steps};
use crate::{Context, ErrorCode, RawPath, Result};

/// What a rule says of one path and all beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Private,
    /// A folder that would be private if the sandbox had mounts of its own.
    Hidden,
    Runtime,
    Read,
    Write,
    /// Readable, unless a rule says more.
    Workspace,
    Denied,
    /// A denial of a folder so wide that the runtime within it stays, such as the home folder.
    DeniedWidely,
    SystemFolder,
    Protected,
    Unprotected,
    State,
    /// A folder of the sandbox's own, within the state folder.
    Own,
    /// Only makes the folders above it exist.
    Link,
    /// Only keeps approvals out.
    Sealed,
}

/// Where a path stands once all the marks above it are weighed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Outside,
    Private,
    Runtime,
    Read,
    Write,
    Protected,
    Denied,
    SystemFolder,
    State,
}

impl Zone {
    pub fn is_granted(self) -> bool {
        matches!(self, Self::Read | Self::Write | Self::Protected)
    }

    /// Whether the host's files show here.
    pub fn shows_host(self) -> bool {
        self.is_granted() || self == Self::Runtime
    }
}

#[derive(Debug, Default)]
struct Node {
    marks: u16,
    /// The marks of all nodes beneath.
    marks_beneath: u16,
    globs: Option<Globs>,
    children: HashMap<OsString, Node>,
}

impl Node {
    /// A guard also covers the other spellings of its name, since the first to make the file chooses one.
    fn child(&self, name: &OsStr) -> Option<&Self> {
        let only_guards = |marks: u16| marks & GUARDS != 0 && marks & (VISIBLE | bit(Mark::Unprotected)) == 0;
        self.children.get(name).or_else(|| {
            let mut others = IGNORES_CASE.then(|| self.children.iter())?;
            let alike = others.find(|(own, child)| {
                own.eq_ignore_ascii_case(name) && only_guards(child.marks | child.marks_beneath)
            });
            alike.map(|(_, child)| child)
        })
    }
}

/// A path's names, without its root.
fn names(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.components().filter(|part| *part != Component::RootDir).map(Component::as_os_str)
}

#[derive(Debug)]
struct Globs {
    set: GlobSet,
    written: Vec<String>,
}

impl Globs {
    fn new(globs: &[Glob]) -> Result<Self> {
        let mut set = GlobSetBuilder::new();
        for glob in globs {
            set.add(glob.compile()?);
        }
        let set = set.build().cannot_as(ErrorCode::ConfigInvalid, "combine the denied globs; use fewer")?;
        Ok(Self { set, written: globs.iter().map(Glob::to_string).collect() })
    }

    fn matching(&self, relative: &[u8]) -> Option<&str> {
        let path = &*borrowed(relative);
        let first = self.set.is_match(path).then(|| self.set.matches(path))?;
        first.first().map(|index| self.written[*index].as_str())
    }
}

const fn bit(mark: Mark) -> u16 {
    1 << mark as u16
}

const GRANTS: u16 = bit(Mark::Read) | bit(Mark::Write);
const VISIBLE: u16 =
    GRANTS | bit(Mark::Private) | bit(Mark::Runtime) | bit(Mark::Workspace) | bit(Mark::Link);
const GUARDS: u16 = bit(Mark::Denied) | bit(Mark::DeniedWidely) | bit(Mark::Protected);

/// The state of a walk from the root down a path.
#[derive(Clone, Copy)]
struct Standing<'a> {
    zone: Zone,
    /// How many bytes of the path name the rule in force.
    rule_length: usize,
    glob: Option<&'a str>,
    runtime_stays: bool,
    unprotected: bool,
    in_own_workspace: bool,
    marks_beneath: u16,
}

impl Standing<'_> {
    fn enter(&mut self, zone: Zone, length: usize) {
        (self.zone, self.rule_length, self.glob) = (zone, length, None);
        self.runtime_stays = matches!(zone, Zone::Outside | Zone::Private | Zone::SystemFolder);
    }

    /// Later steps win, so their order settles ties.
    fn weigh(&mut self, marks: u16, length: usize) {
        let has = |mark: Mark| marks & bit(mark) != 0;
        if has(Mark::State) && !self.in_own_workspace {
            self.enter(Zone::State, length);
        }
        if has(Mark::Own) {
            self.in_own_workspace = true;
            self.enter(Zone::Outside, length);
        }
        if self.zone == Zone::State {
            return;
        }
        if has(Mark::Read) || (has(Mark::Workspace) && !self.zone.is_granted() && self.zone != Zone::Denied) {
            self.enter(Zone::Read, length);
        }
        if has(Mark::Write) {
            self.enter(Zone::Write, length);
        }
        self.unprotected |= has(Mark::Unprotected);
        match self.zone {
            Zone::Write if has(Mark::Protected) && !self.unprotected => self.enter(Zone::Protected, length),
            Zone::Protected if self.unprotected => self.enter(Zone::Write, length),
            _ => {}
        }
        if has(Mark::SystemFolder) {
            self.enter(Zone::SystemFolder, length);
        }
        if has(Mark::Denied) || has(Mark::DeniedWidely) {
            self.enter(Zone::Denied, length);
            self.runtime_stays = !has(Mark::Denied);
        }
        if (has(Mark::Private) || has(Mark::Hidden))
            && !(self.zone.is_granted() && self.rule_length == length)
        {
            self.enter(if has(Mark::Private) { Zone::Private } else { Zone::Outside }, length);
        }
        if has(Mark::Runtime) && self.runtime_stays {
            self.enter(Zone::Runtime, length);
        }
    }
}

#[derive(Debug, Default)]
pub struct FileRules {
    root: Node,
    /// Those of the form `**/NAME`, which apply in every grant.
    floating_globs: Option<Globs>,
    has_globs: bool,
}

impl FileRules {
    pub fn mark(&mut self, path: &Path, mark: Mark) {
        self.node(path, bit(mark)).marks |= bit(mark);
    }

    /// Sets the denied globs of one resolved base folder, or those without a base.
    pub fn deny_globs(&mut self, base: Option<&Path>, globs: &[Glob]) -> Result<()> {
        self.has_globs = true;
        let place = match base {
            Some(base) => &mut self.node(base, 0).globs,
            None => &mut self.floating_globs,
        };
        *place = Some(Globs::new(globs)?);
        Ok(())
    }

    pub fn zone(&self, path: &Path) -> Zone {
        self.walk(path).zone
    }

    pub fn has_globs(&self) -> bool {
        self.has_globs
    }

    /// The denied and protected names that a link or a folder put at `path` would decide.
    pub fn guarded_beneath(&self, path: &Path) -> Vec<PathBuf> {
        let hooks = [(".git", "hooks/pre-commit"), (".git/hooks", "pre-commit")];
        let mut found: Vec<PathBuf> =
            hooks.iter().filter(|(end, _)| path.ends_with(end)).map(|(_, hook)| path.join(hook)).collect();
        let start = self.existing(path);
        let mut waiting: Vec<(PathBuf, &Node)> =
            start.map(|node| (path.to_owned(), node)).into_iter().collect();
        while let Some((folder, node)) = waiting.pop() {
            for (name, child) in &node.children {
                if child.marks & GUARDS != 0 {
                    found.push(folder.join(name));
                } else if child.marks_beneath & GUARDS != 0 {
                    waiting.push((folder.join(name), child));
                }
            }
        }
        found
    }

    /// Whether a denial or a protection covers the path, wherever it lies. Then no approval opens it.
    pub fn is_closed(&self, access: Access, path: &Path) -> bool {
        let writes = access != Access::Read;
        let closing = bit(Mark::Denied)
            | bit(Mark::DeniedWidely)
            | bit(Mark::Sealed)
            | if writes { bit(Mark::Protected) } else { 0 };
        let matches = |globs: &Globs, base: &Path| {
            let beneath = path.strip_prefix(base).into_iter().flat_map(Path::ancestors);
            beneath
                .map(|part| part.as_os_str().as_encoded_bytes())
                .any(|part| !part.is_empty() && globs.matching(part).is_some())
        };
        let is_marked = |up: &Path| {
            let own = closing | if up == path { bit(Mark::SystemFolder) } else { 0 };
            self.existing(up).is_some_and(|node| {
                node.marks & own != 0 || node.globs.iter().any(|globs| matches(globs, up))
            })
        };
        path.ancestors().any(is_marked)
            || self.floating_globs.iter().any(|globs| matches(globs, path.ancestors().last().unwrap_or(path)))
            || self.zone(path) == Zone::State
            || (writes && hook_of(&folded(path)).is_some())
    }

    fn existing(&self, path: &Path) -> Option<&Node> {
        names(path).try_fold(&self.root, Node::child)
    }

    pub(super) fn decide(&self, access: Access, path: &Path, host_only: bool) -> Verdict {
        let standing = self.walk(path);
        let rule = || RawPath::new(&*borrowed(&path.as_os_str().as_encoded_bytes()[..standing.rule_length]));
        let reads = access == Access::Read;
        match standing.zone {
            Zone::Private if host_only => Verdict::deny(Cause::NoRule),
            Zone::Private => Verdict::allow(Cause::Private),
            Zone::Runtime => Verdict { allowed: reads, cause: Cause::Runtime },
            Zone::Read => Verdict { allowed: reads, cause: Cause::ReadGrant(rule()) },
            Zone::Protected => Verdict { allowed: reads, cause: Cause::Protected(rule()) },
            // The top of a grant is a mount point, and its name belongs to the folder above.
            Zone::Write
                if access == Access::Delete
                    && rule().0 == path
                    && path.parent().is_none_or(|up| self.zone(up) != Zone::Write) =>
            {
                Verdict::deny(Cause::TopOfGrant)
            }
            Zone::Write => {
                match hook_of(&folded(path)).filter(|_| access == Access::Write && !standing.unprotected) {
                    Some(hooks) => Verdict::deny(Cause::Protected(RawPath::new(hooks))),
                    None => Verdict::allow(Cause::WriteGrant(rule())),
                }
            }
            Zone::Denied => {
                Verdict::deny(Cause::Denial(standing.glob.map_or_else(|| rule().to_string(), str::to_owned)))
            }
            Zone::Outside | Zone::SystemFolder if reads && standing.marks_beneath & VISIBLE != 0 => {
                Verdict::allow(Cause::OnTheWay)
            }
            Zone::State if reads && standing.marks_beneath & bit(Mark::Own) != 0 => {
                Verdict::allow(Cause::OnTheWay)
            }
            Zone::SystemFolder => Verdict::deny(Cause::SystemFolder(rule())),
            Zone::State => Verdict::deny(Cause::State),
            Zone::Outside => Verdict::deny(Cause::NoRule),
        }
    }

    fn node(&mut self, path: &Path, marks: u16) -> &mut Node {
        names(path).fold(&mut self.root, |node, name| {
            node.marks_beneath |= marks;
            node.children.entry(name.to_owned()).or_default()
        })
    }

    /// `path` is absolute, without `.`, `..` or doubled separators.
    fn walk(&self, path: &Path) -> Standing<'_> {
        let bytes = path.as_os_str().as_encoded_bytes();
        let mut standing = Standing {
            zone: Zone::Outside,
            rule_length: 0,
            glob: None,
            runtime_stays: true,
            unprotected: false,
            in_own_workspace: false,
            marks_beneath: self.root.marks_beneath,
        };
        standing.weigh(self.root.marks, bytes.len().min(1));
        let mut anchored: Vec<(usize, &Globs)> = self.root.globs.iter().map(|globs| (1, globs)).collect();
        let mut node = Some(&self.root);
        for (name, length) in steps(path) {
            node = node.and_then(|node| node.child(name));
            standing.marks_beneath = node.map_or(0, |node| node.marks_beneath);
            if node.is_none() && !self.has_globs {
                break;
            }
            // A glob is weighed first, since a rule that names this very path is more specific.
            if !matches!(standing.zone, Zone::State | Zone::Denied) {
                let floating = self.floating_globs.iter().filter(|_| standing.zone.is_granted());
                let mut sets = anchored.iter().copied().chain(floating.map(|globs| (1, globs)));
                if let Some(glob) = sets.find_map(|(start, globs)| globs.matching(&bytes[start..length])) {
                    standing.enter(Zone::Denied, length);
                    standing.glob = Some(glob);
                }
            }
            if let Some(node) = node {
                standing.weigh(node.marks, length);
                anchored.extend(node.globs.iter().map(|globs| (length + 1, globs)));
            }
        }
        standing
    }
}
