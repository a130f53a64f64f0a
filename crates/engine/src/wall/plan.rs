//! Turns a survey into a plain list of steps. A mount goes wherever the rules' verdict changes.

use std::collections::BTreeSet;
use std::path::Path;

use holdpen_model::RawPath;
use holdpen_model::command::Caller;
use holdpen_model::rules::Zone;
use holdpen_model::sandbox::SandboxPaths;
use serde::{Deserialize, Serialize};

use super::generated;
use crate::identity::Identity;
use crate::survey::{Landmark, Survey};

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub identity: Identity,
    /// Parents come before their children. The first is the root.
    pub steps: Vec<Step>,
    /// Where a command may reach Unix sockets that it did not bind itself.
    pub socket_places: Vec<RawPath>,
    /// Whether approvals may add mounts while the command runs.
    pub may_widen: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub path: RawPath,
    pub is_folder: bool,
    pub source: Source,
    /// What the step is put onto.
    pub ground: Ground,
    /// Paths beneath that can be neither renamed nor removed, with whether each is a folder.
    pub pins: BTreeSet<(RawPath, bool)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Source {
    /// An empty folder for other steps to fill, read-only afterwards.
    Scaffold {
        listable: bool,
    },
    Host {
        writable: bool,
    },
    Device,
    /// A private folder that lasts, in the state folder.
    Stored(RawPath),
    /// A private folder of init's.
    Staged(String),
    Cover,
    Link(RawPath),
    Text(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ground {
    Scaffold,
    /// A command may have put anything there.
    Private,
    /// Nothing is ever created there.
    Host {
        writable: bool,
    },
}

impl Step {
    fn new(path: &Path, is_folder: bool, source: Source, ground: Ground) -> Self {
        Self { path: RawPath::new(path), is_folder, source, ground, pins: BTreeSet::new() }
    }

    /// What steps beneath this one are put onto.
    fn surface(&self) -> Ground {
        match self.source {
            Source::Host { writable } => Ground::Host { writable },
            Source::Device => Ground::Host { writable: true },
            Source::Stored(_) | Source::Staged(_) => Ground::Private,
            _ => Ground::Scaffold,
        }
    }
}

impl Plan {
    pub fn new(survey: &Survey, paths: &SandboxPaths, identity: Identity, caller: &Caller) -> Self {
        let root = Path::new("/");
        let source = match survey.rules.files.zone(root) {
            zone if zone.shows_host() => Source::Host { writable: zone == Zone::Write },
            _ => Source::Scaffold { listable: true },
        };
        let mut steps = vec![Step::new(root, true, source, Ground::Scaffold)];
        let mut socket_places = survey.rules.sockets.clone();
        // The indexes of the steps above the present path.
        let mut above = vec![0];
        for (path, landmark) in survey.landmarks.iter().filter(|(path, _)| *path != root) {
            above.retain(|index| path.starts_with(&steps[*index].path));
            let outer = above.last().copied().unwrap_or_default();
            let (ground, zone) = (steps[outer].surface(), survey.rules.files.zone(path));
            let text = |name: &str| generated::contents(name, identity, caller, None);
            let is_remounted = zone == Zone::Write && survey.remounted.as_ref() == Some(path);
            let source = choose(landmark, zone, ground, paths, text)
                .or(is_remounted.then_some(Source::Host { writable: true }));

            // A pin keeps a rename from hiding a rule's path from the next command.
            let pins_itself = source.is_none() && survey.pins.contains(path);
            let pins_above = pins_itself || (source.is_some() && !survey.glob_matches.contains(path));
            if pins_above && ground == (Ground::Host { writable: true }) {
                let Step { path: top, pins, .. } = &mut steps[outer];
                pins.extend(
                    path.ancestors().skip(1).take_while(|up| *up != top.0).map(|up| (RawPath::new(up), true)),
                );
                pins.extend(pins_itself.then(|| (RawPath::new(path), landmark.is_folder())));
            }

            let Some(source) = source else { continue };
            if matches!(steps[outer].source, Source::Cover) {
                steps[outer].source = Source::Scaffold { listable: false };
            }
            // Only a stored sandbox has other commands, whose sockets Landlock takes for the host's.
            let is_own = matches!(source, Source::Stored(_) | Source::Staged(_)) || *path == survey.workspace;
            if is_own && paths.owns_workspace() {
                socket_places.push(RawPath::new(path));
            }
            above.push(steps.len());
            steps.push(Step::new(path, landmark.is_folder(), source, ground));
        }
        Self { identity, steps, socket_places, may_widen: survey.rules.permissions.may_widen() }
    }
}

/// What must be put at a landmark, unless the ground already gives the right verdict.
fn choose(
    landmark: &Landmark,
    zone: Zone,
    ground: Ground,
    paths: &SandboxPaths,
    text: impl Fn(&str) -> String,
) -> Option<Source> {
    let on_host = matches!(ground, Ground::Host { .. });
    let writable = zone == Zone::Write;
    match landmark {
        Landmark::Link(target) => (!on_host).then(|| Source::Link(RawPath::new(target))),
        Landmark::Home if zone == Zone::Private => Some(Source::Stored(paths.home_store.clone())),
        Landmark::Private(name) if zone == Zone::Private => Some(match &paths.tmp_store {
            Some(store) if *name == "tmp" => Source::Stored(store.clone()),
            _ => Source::Staged((*name).into()),
        }),
        Landmark::Generated(name) if zone.shows_host() => Some(Source::Text(text(name))),
        Landmark::Text(text) if zone.shows_host() => Some(Source::Text(text.clone())),
        Landmark::HostSocket => on_host.then_some(Source::Cover),
        Landmark::GrantedSocket => (!on_host).then_some(Source::Host { writable: false }),
        Landmark::Device { .. } if writable => Some(Source::Device),
        _ if zone.shows_host() => (ground != Ground::Host { writable }).then_some(Source::Host { writable }),
        _ if zone == Zone::Private || !on_host => None,
        _ if zone == Zone::Denied || !landmark.is_folder() => Some(Source::Cover),
        _ => Some(Source::Scaffold { listable: true }),
    }
}
