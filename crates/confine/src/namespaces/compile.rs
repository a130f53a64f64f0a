//! Compiles a resolved policy into mounts. The root is empty, and a mount goes wherever the verdict changes.
//!
//! For `--allow-write /p --deny /p/.env` that is the host's `/p`, writable, and a cover on `/p/.env`.

use std::collections::BTreeSet;
use std::path::Path;

use holdpen_model::RawPath;
use holdpen_model::rules::Zone;

use crate::plan::{Base, Mount, Plan, Right, Rule, Source};
use crate::policy::{Node, ResolvedPolicy};

/// `remounted` is a path that a running command has read-only. To become writable it needs a mount of its own.
pub fn compile(policy: &ResolvedPolicy, remounted: Option<&Path>) -> Plan {
    let mounts = mounts(policy, remounted);
    let may_widen = policy.permissions().may_widen() || policy.permissions().explain;
    Plan { rules: rules(policy, &mounts, may_widen), mounts, pins: Vec::new() }
}

fn mounts(policy: &ResolvedPolicy, remounted: Option<&Path>) -> Vec<Mount> {
    let mount = |path: &Path, is_folder, source, base| Mount {
        path: RawPath::new(path),
        is_folder,
        source,
        base,
        pins: BTreeSet::new(),
    };
    let root = Path::new("/");
    let source = match policy.zone(root) {
        zone if zone.shows_host() => Source::Host { writable: zone == Zone::Write },
        _ => Source::Empty { listable: true },
    };
    let mut mounts = vec![mount(root, true, source, Base::Empty)];
    // The indexes of the mounts above the present node.
    let mut above = vec![0];
    for (path, node) in policy.nodes.iter().filter(|(path, _)| *path != root) {
        above.retain(|index| path.starts_with(&mounts[*index].path));
        let outer = &mut mounts[above.last().copied().unwrap_or_default()];
        let (base, zone) = (base_within(&outer.source), policy.zone(path));
        let is_remounted = zone == Zone::Write && remounted == Some(path);
        let source =
            source_for(policy, node, zone, base).or(is_remounted.then_some(Source::Host { writable: true }));

        // A mount moves along when a folder above it is renamed, and the next command would not find the rule's
        // path. So those folders are pinned. A glob's match needs that less, since the glob is matched afresh.
        let pins_itself = source.is_none() && policy.pins.contains(path);
        let pins_above = pins_itself || (source.is_some() && !policy.glob_matches.contains(path));
        if pins_above && base == (Base::Host { writable: true }) {
            let between = path.ancestors().skip(1).take_while(|up| *up != outer.path.0);
            outer.pins.extend(between.map(|up| (RawPath::new(up), true)));
            outer.pins.extend(pins_itself.then(|| (RawPath::new(path), node.is_folder())));
        }

        let Some(source) = source else { continue };
        // Something is granted inside a denied folder, which must now be passable, though still not listable.
        if outer.source == Source::Cover {
            outer.source = Source::Empty { listable: false };
        }
        above.push(mounts.len());
        mounts.push(mount(path, node.is_folder(), source, base));
    }
    mounts
}

/// What the mounts beneath one of this source are put onto.
fn base_within(source: &Source) -> Base {
    match *source {
        Source::Host { writable } => Base::Host { writable },
        Source::Device => Base::Host { writable: true },
        Source::Stored(_) | Source::Staged(_) => Base::Private,
        _ => Base::Empty,
    }
}

/// What must be put at a node. `None` where the mount above already gives the right verdict.
fn source_for(policy: &ResolvedPolicy, node: &Node, zone: Zone, base: Base) -> Option<Source> {
    let (paths, writable) = (&policy.platform().paths, zone == Zone::Write);
    let shows_host_now = matches!(base, Base::Host { .. });
    match node {
        Node::Link(target) => (!shows_host_now).then(|| Source::Link(RawPath::new(target))),
        Node::Home if zone == Zone::Private => Some(Source::Stored(paths.home_store.clone())),
        Node::Replaced(name) if zone == Zone::Private => Some(match &paths.tmp_store {
            Some(store) if *name == "tmp" => Source::Stored(store.clone()),
            _ => Source::Staged((*name).into()),
        }),
        Node::Text { text, .. } if zone.shows_host() => Some(Source::Text(text.clone())),
        Node::AboveProject if base == Base::Private && !zone.shows_host() => {
            Some(Source::Empty { listable: true })
        }
        Node::HostSocket => shows_host_now.then_some(Source::Cover),
        Node::GrantedSocket => (!shows_host_now).then_some(Source::Host { writable: false }),
        Node::Device { .. } if writable => Some(Source::Device),
        // A grant, the runtime, or a protected file.
        _ if zone.shows_host() => (base != Base::Host { writable }).then_some(Source::Host { writable }),
        // It is closed, and absent already.
        _ if zone == Zone::Private || !shows_host_now => None,
        // It is closed, and would show.
        _ if zone == Zone::Denied || !node.is_folder() => Some(Source::Cover),
        _ => Some(Source::Empty { listable: true }),
    }
}

/// The Landlock layer: all of the new root can be read, and each writable mount written.
fn rules(policy: &ResolvedPolicy, mounts: &[Mount], may_widen: bool) -> Vec<Rule> {
    let rule = |path: &Path, right| Rule { path: RawPath::new(path), right, inode: None };
    // A ruleset cannot grow, so it must leave room for what an approval mounts.
    let mut rules = vec![rule("/".as_ref(), if may_widen { Right::Device } else { Right::Read })];
    let judges_sockets = policy.capabilities().landlock_judges_sockets();
    for mount in mounts {
        let is_private = matches!(mount.source, Source::Stored(_) | Source::Staged(_));
        if is_private || matches!(mount.source, Source::Host { writable: true } | Source::Device) {
            rules.push(rule(&mount.path, Right::Device));
        }
        // Only a stored sandbox has other commands, whose sockets Landlock takes for the host's.
        if judges_sockets
            && policy.platform().paths.owns_workspace()
            && (is_private || mount.path.0 == policy.workspace)
        {
            rules.push(rule(&mount.path, Right::Connect));
        }
    }
    rules.extend(
        policy.granted_sockets().iter().filter(|_| judges_sockets).map(|socket| rule(socket, Right::Connect)),
    );
    rules
}
