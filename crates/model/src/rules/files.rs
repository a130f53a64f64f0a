//! File rules as a tree of path components. The deepest rule on a path wins.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use globset::{GlobSet, GlobSetBuilder};

use super::known_files::hook_of;
use super::{Access, Cause, Verdict};
use crate::policy::Glob;
use crate::spelling::{borrowed, fold, owned, steps};
use crate::{Context, ErrorCode, RawPath, Result};

/// What a rule says of one path and all beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// A folder that the sandbox has to itself, such as its `/tmp`.
    Private,
    /// The private folder that takes the place of the user's home. A denial beneath it is about the real one.
    Home,
    /// The host's `/tmp`, home folder and the like, where no mount puts a private one in their place.
    Hidden,
    /// What programs need in order to start, such as `/usr`. It is read-only.
    Runtime,
    Read,
    Write,
    /// Readable, unless a rule says more.
    Workspace,
    Denied,
    /// A denial of a folder so wide that the runtime within it stays, such as the home folder.
    DeniedWidely,
    /// `/etc`, `/usr` or `/sys`, which are denied apart from the runtime.
    SystemFolder,
    /// Read-only inside a writable grant, because the host may run it later.
    Protected,
    Unprotected,
    /// holdpen's state folder, which no grant opens.
    State,
    /// A folder of the sandbox's own, within the state folder.
    Own,
    /// A link on the way to a grant. It opens nothing, but the folders above it must be seen to exist.
    Link,
    /// A system folder that the user has denied too. No approval can open a path in it.
    Sealed,
}

/// What holds for a path, given all the marks on it and above it.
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
struct Branch {
    marks: u16,
    /// The marks of all branches beneath.
    marks_beneath: u16,
    globs: Option<Globs>,
    /// Its file system ignores letter case. Then the keys of `children`, and of theirs, are folded.
    ignores_case: bool,
    children: BTreeMap<OsString, Branch>,
}

impl Branch {
    fn key<'a>(&self, name: &'a OsStr) -> Cow<'a, OsStr> {
        if self.ignores_case { Cow::Owned(owned(fold(name.as_encoded_bytes()))) } else { Cow::Borrowed(name) }
    }

    fn child(&self, name: &OsStr) -> Option<&Self> {
        self.children.get(&*self.key(name))
    }
}

/// A path's names, without its root.
fn names(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.components().filter(|part| *part != Component::RootDir).map(Component::as_os_str)
}

#[derive(Debug)]
struct Globs {
    set: GlobSet,
    /// The same patterns in folded case, where any folder ignores case.
    folded: Option<GlobSet>,
    written: Vec<String>,
}

impl Globs {
    fn new(globs: &[Glob], may_ignore_case: bool) -> Result<Self> {
        let combine = |respell: fn(&Glob) -> Glob| {
            let mut set = GlobSetBuilder::new();
            for glob in globs {
                // Folding can spoil a range such as `[Z-a]`. The pattern then counts as it was written.
                set.add(respell(glob).compile().or_else(|_| glob.compile())?);
            }
            set.build().cannot_as(ErrorCode::ConfigInvalid, "combine the denied globs; use fewer")
        };
        let in_folded_case = |glob: &Glob| Glob {
            base: None,
            pattern: String::from_utf8_lossy(&fold(glob.pattern.as_bytes())).into_owned(),
        };
        Ok(Self {
            set: combine(Glob::clone)?,
            folded: may_ignore_case.then(|| combine(in_folded_case)).transpose()?,
            written: globs.iter().map(Glob::to_string).collect(),
        })
    }

    fn matching(&self, relative: &[u8], ignores_case: bool) -> Option<&str> {
        let first = |set: &GlobSet, bytes: &[u8]| {
            let path = &*borrowed(bytes);
            set.is_match(path).then(|| set.matches(path))?.first().copied()
        };
        let in_any_case = || first(self.folded.as_ref().filter(|_| ignores_case)?, &fold(relative));
        first(&self.set, relative).or_else(in_any_case).map(|index| self.written[index].as_str())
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
struct Descent<'a> {
    zone: Zone,
    /// How many bytes of the path name the rule in force.
    rule_length: usize,
    glob: Option<&'a str>,
    /// Whether a `Runtime` mark further down would still take effect.
    runtime_stays: bool,
    unprotected: bool,
    ignores_case: bool,
    in_own_workspace: bool,
    in_private_home: bool,
    /// In the private home: whether the rule in force denies the host's file of this name.
    denies_the_hosts: bool,
    marks_beneath: u16,
}

impl Descent<'_> {
    fn enter(&mut self, zone: Zone, length: usize) {
        (self.zone, self.rule_length, self.glob) = (zone, length, None);
        self.denies_the_hosts = false;
        self.runtime_stays = matches!(zone, Zone::Outside | Zone::Private | Zone::SystemFolder);
    }

    fn deny(&mut self, length: usize) {
        let stays_private = self.in_private_home && self.zone == Zone::Private;
        self.enter(if stays_private { Zone::Private } else { Zone::Denied }, length);
        (self.denies_the_hosts, self.runtime_stays) = (stays_private, false);
    }

    /// Applies the marks of one path. Each later test overrides the earlier ones, so a denial beats a grant.
    fn apply(&mut self, marks: u16, length: usize) {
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
        if has(Mark::Read)
            || (has(Mark::Workspace)
                && !self.zone.is_granted()
                && self.zone != Zone::Denied
                && !self.denies_the_hosts)
        {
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
            self.deny(length);
            self.runtime_stays = !has(Mark::Denied);
        }
        if (has(Mark::Private) || has(Mark::Hidden))
            && !(self.zone.is_granted() && self.rule_length == length)
        {
            let is_denied_above = self.denies_the_hosts && !self.runtime_stays;
            let hidden = if is_denied_above { Zone::Denied } else { Zone::Outside };
            self.enter(if has(Mark::Private) { Zone::Private } else { hidden }, length);
        }
        self.in_private_home |= has(Mark::Home);
        if has(Mark::Runtime) && self.runtime_stays {
            self.enter(Zone::Runtime, length);
        }
    }
}

#[derive(Debug, Default)]
pub struct FileRules {
    root: Branch,
    /// Those of the form `**/NAME`, which apply in every grant.
    floating_globs: Option<Globs>,
    has_globs: bool,
    may_ignore_case: bool,
}

impl FileRules {
    /// Rules for a host on which these folders, and all beneath them, ignore letter case. None lies in another.
    pub fn ignoring_case_in<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Self {
        let mut rules = Self::default();
        for folder in folders {
            rules.may_ignore_case = true;
            rules.branch(folder, 0).ignores_case = true;
        }
        rules
    }

    pub fn mark(&mut self, path: &Path, mark: Mark) {
        self.branch(path, bit(mark)).marks |= bit(mark);
    }

    /// Sets the denied globs of one resolved base folder, or those without a base.
    pub fn deny_globs(&mut self, base: Option<&Path>, globs: &[Glob]) -> Result<()> {
        self.has_globs = true;
        let globs = Globs::new(globs, self.may_ignore_case)?;
        let place = match base {
            Some(base) => &mut self.branch(base, 0).globs,
            None => &mut self.floating_globs,
        };
        *place = Some(globs);
        Ok(())
    }

    pub fn zone(&self, path: &Path) -> Zone {
        self.walk(path).zone
    }

    pub fn has_globs(&self) -> bool {
        self.has_globs
    }

    /// Whether the path has other spellings, which name the same file.
    pub fn ignores_case(&self, path: &Path) -> bool {
        self.may_ignore_case && self.walk(path).ignores_case
    }

    /// The same path for every spelling of one file, so that it can be compared with names in lower case.
    pub fn folded<'a>(&self, path: &'a Path) -> Cow<'a, Path> {
        let top = self.may_ignore_case.then(|| path.ancestors().filter(|up| self.ignores_case(up)).last());
        match top.flatten().and_then(|top| Some((top, path.strip_prefix(top).ok()?))) {
            Some((top, rest)) if rest != "" => {
                top.join(owned(fold(rest.as_os_str().as_encoded_bytes()))).into()
            }
            _ => path.into(),
        }
    }

    /// Whether `--unprotect` names the path, or a folder above it.
    pub fn is_unprotected(&self, path: &Path) -> bool {
        self.walk(path).unprotected
    }

    /// The denied and protected paths beneath `path`, whether or not they exist.
    pub fn guarded_beneath(&self, path: &Path) -> Vec<PathBuf> {
        let hooks = [(".git", "hooks/pre-commit"), (".git/hooks", "pre-commit")];
        let mut found: Vec<PathBuf> = hooks
            .iter()
            .filter(|(end, _)| self.folded(path).ends_with(end))
            .map(|(_, hook)| path.join(hook))
            .collect();
        let start = self.existing(path);
        let mut waiting: Vec<(PathBuf, &Branch)> =
            start.map(|branch| (path.to_owned(), branch)).into_iter().collect();
        while let Some((folder, branch)) = waiting.pop() {
            for (name, child) in &branch.children {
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
        let (writes, ignores_case) = (access != Access::Read, self.ignores_case(path));
        let closing = bit(Mark::Denied)
            | bit(Mark::DeniedWidely)
            | bit(Mark::Sealed)
            | if writes { bit(Mark::Protected) } else { 0 };
        let matches = |globs: &Globs, base: &Path| {
            let beneath = path.strip_prefix(base).into_iter().flat_map(Path::ancestors);
            beneath
                .map(|part| part.as_os_str().as_encoded_bytes())
                .any(|part| !part.is_empty() && globs.matching(part, ignores_case).is_some())
        };
        let is_marked = |up: &Path| {
            let own = closing | if up == path { bit(Mark::SystemFolder) } else { 0 };
            self.existing(up).is_some_and(|branch| {
                branch.marks & own != 0 || branch.globs.iter().any(|globs| matches(globs, up))
            })
        };
        path.ancestors().any(is_marked)
            || self.floating_globs.iter().any(|globs| matches(globs, path.ancestors().last().unwrap_or(path)))
            || self.zone(path) == Zone::State
            || (writes && hook_of(&self.folded(path)).is_some())
    }

    fn existing(&self, path: &Path) -> Option<&Branch> {
        names(path).try_fold(&self.root, Branch::child)
    }

    pub(super) fn decide(&self, access: Access, path: &Path, host_only: bool) -> Verdict {
        let descent = self.walk(path);
        let rule = || RawPath::new(&*borrowed(&path.as_os_str().as_encoded_bytes()[..descent.rule_length]));
        let denial =
            || Verdict::deny(Cause::Denial(descent.glob.map_or_else(|| rule().to_string(), str::to_owned)));
        let reads = access == Access::Read;
        match descent.zone {
            Zone::Private if host_only && descent.denies_the_hosts => denial(),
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
                match hook_of(&self.folded(path)).filter(|_| access == Access::Write && !descent.unprotected)
                {
                    Some(hooks) => Verdict::deny(Cause::Protected(RawPath::new(hooks))),
                    None => Verdict::allow(Cause::WriteGrant(rule())),
                }
            }
            Zone::Denied => denial(),
            Zone::Outside | Zone::SystemFolder if reads && descent.marks_beneath & VISIBLE != 0 => {
                Verdict::allow(Cause::OnTheWay)
            }
            Zone::State if reads && descent.marks_beneath & bit(Mark::Own) != 0 => {
                Verdict::allow(Cause::OnTheWay)
            }
            Zone::SystemFolder => Verdict::deny(Cause::SystemFolder(rule())),
            Zone::State => Verdict::deny(Cause::State),
            Zone::Outside => Verdict::deny(Cause::NoRule),
        }
    }

    fn branch(&mut self, path: &Path, marks: u16) -> &mut Branch {
        names(path).fold(&mut self.root, |branch, name| {
            branch.marks_beneath |= marks;
            let (key, ignores_case) = (branch.key(name).into_owned(), branch.ignores_case);
            branch.children.entry(key).or_insert_with(|| Branch { ignores_case, ..Branch::default() })
        })
    }

    /// `path` is absolute, without `.`, `..` or doubled separators.
    fn walk(&self, path: &Path) -> Descent<'_> {
        let bytes = path.as_os_str().as_encoded_bytes();
        let mut descent = Descent {
            zone: Zone::Outside,
            rule_length: 0,
            glob: None,
            runtime_stays: true,
            unprotected: false,
            ignores_case: self.root.ignores_case,
            in_own_workspace: false,
            in_private_home: false,
            denies_the_hosts: false,
            marks_beneath: self.root.marks_beneath,
        };
        descent.apply(self.root.marks, bytes.len().min(1));
        let mut anchored: Vec<(usize, &Globs)> = self.root.globs.iter().map(|globs| (1, globs)).collect();
        let mut branch = Some(&self.root);
        for (name, length) in steps(path) {
            branch = branch.and_then(|branch| branch.child(name));
            descent.marks_beneath = branch.map_or(0, |branch| branch.marks_beneath);
            if branch.is_none() && !self.has_globs {
                break;
            }
            // A glob is applied first, since a rule that names this very path is more specific.
            if !matches!(descent.zone, Zone::State | Zone::Denied) {
                let floating = self.floating_globs.iter().filter(|_| descent.zone.is_granted());
                let mut sets = anchored.iter().copied().chain(floating.map(|globs| (1, globs)));
                if let Some(glob) = sets
                    .find_map(|(start, globs)| globs.matching(&bytes[start..length], descent.ignores_case))
                {
                    descent.deny(length);
                    descent.glob = Some(glob);
                }
            }
            if let Some(branch) = branch {
                descent.apply(branch.marks, length);
                descent.ignores_case |= branch.ignores_case;
                anchored.extend(branch.globs.iter().map(|globs| (length + 1, globs)));
            }
        }
        descent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(ignoring_case: &[&str]) -> FileRules {
        let mut rules = FileRules::ignoring_case_in(ignoring_case.iter().map(Path::new));
        for (path, mark) in [
            ("/p", Mark::Write),
            ("/p/.env", Mark::Denied),
            ("/p/Café", Mark::Denied),
            ("/p/Café/Open", Mark::Write),
            ("/p/.vscode/tasks.json", Mark::Protected),
        ] {
            rules.mark(path.as_ref(), mark);
        }
        rules.deny_globs(None, &[Glob { base: None, pattern: "**/*.Key".into() }]).unwrap();
        rules
    }

    #[test]
    fn every_spelling_of_a_guarded_name_is_guarded_where_case_is_ignored() {
        let writes =
            |rules: &FileRules, path: &str| rules.decide(Access::Write, path.as_ref(), false).allowed;
        let (blind, exact) = (rules(&["/p"]), rules(&["/other"]));
        for path in [
            "/p/.ENV",
            "/p/.e\u{200c}nv",
            "/p/CAFE\u{301}/x",
            "/p/.VSCode/ta\u{17f}ks.json",
            "/p/a/b.kEY",
            "/p/.GIT/hoo\u{212a}s/pre-commit",
        ] {
            assert!(!writes(&blind, path) && blind.is_closed(Access::Write, path.as_ref()), "{path}");
            assert!(writes(&exact, path), "{path}");
        }
        assert!(writes(&blind, "/p/.envy") && writes(&blind, "/p/café/OPEN/x") && !writes(&blind, "/P/x"));
    }
}
