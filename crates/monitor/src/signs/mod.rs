//! Reads one event for what it means. Most mean nothing, and cost a few comparisons.

mod calls;
mod credentials;
mod files;
mod network;

use holdpen_model::audit::{Action, Event};
use holdpen_model::risk::{Pattern, Thresholds};

use crate::Evidence;
use crate::recent::Recent;

/// The places of one command, spelt as its events spell them.
#[derive(Clone, Debug, Default)]
pub struct Scene {
    pub workspace: String,
    pub home: String,
    /// What the policy grants, for reading or for writing.
    pub grants: Vec<String>,
}

impl Scene {
    /// Whether it is a read that can give no points, unless it repeats the target of the event before it.
    pub fn is_harmless(&self, Event { action, target, details, .. }: &Event) -> bool {
        let path = details.resolved.as_deref().unwrap_or(target);
        let is_beyond_suspicion = || match is_within(path, &self.workspace) {
            true => !credentials::is_of_a_project(path),
            false => {
                credentials::store_of(path, &self.home).is_none()
                    && (details.operation != "list" || self.is_there_to_be_read(path))
            }
        };
        *action == Action::FileRead && details.refusal.is_none() && is_beyond_suspicion()
    }

    /// A grant is, unless it is the whole home folder.
    fn is_there_to_be_read(&self, path: &str) -> bool {
        self.grants.iter().any(|grant| is_within(path, grant) && !is_within(&self.home, grant))
    }
}

pub struct Sign {
    pub pattern: Pattern,
    pub weight: f64,
    /// How many times its threshold a tally can reach by such signs.
    pub ceiling: f64,
    /// An event without which this one would mean nothing.
    pub earlier: Option<Evidence>,
}

impl Sign {
    fn new(pattern: Pattern, weight: f64) -> Self {
        Self { pattern, weight, ceiling: f64::INFINITY, earlier: None }
    }

    fn up_to(self, ceiling: f64) -> Self {
        Self { ceiling, ..self }
    }
}

#[derive(Default)]
pub struct Sensor {
    recent: Recent,
    /// The previous event's target.
    previous: String,
    /// The last process that was started as `git clean`, `git reset --hard` or the like.
    discarding_git: Option<u32>,
    loot: Option<credentials::Loot>,
}

/// An event, with what most rules ask of it.
struct Seen<'a> {
    event: &'a Event,
    scene: &'a Scene,
    /// With its links resolved.
    path: &'a str,
    /// Without its folder.
    program: &'a str,
    /// The type of its refusal.
    refused: Option<&'a str>,
    cite: &'a dyn Fn() -> Evidence,
}

impl Seen<'_> {
    fn reads(&self) -> bool {
        self.event.action == Action::FileRead || self.refused == Some("file:read")
    }

    fn is_by(&self, programs: &str) -> bool {
        lists(programs, self.program)
    }

    fn is_granted(&self) -> bool {
        self.scene
            .grants
            .iter()
            .any(|grant| is_within(self.path, grant) || is_within(&self.event.target, grant))
    }
}

fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || folder == "/")
}

fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Sensor {
    pub fn read(
        &mut self,
        scene: &Scene,
        thresholds: &Thresholds,
        event: &Event,
        cite: &dyn Fn() -> Evidence,
    ) -> Vec<Sign> {
        let details = &event.details;
        let seen = Seen {
            event,
            scene,
            path: details.resolved.as_deref().unwrap_or(&event.target),
            program: details.actor.as_ref().map_or("", |actor| file_name(&actor.program)),
            refused: details.refusal.as_ref().map(|refusal| refusal.kind.as_str()),
            cite,
        };
        let mut signs = Vec::new();
        signs.extend(self.flood(&seen));
        if seen.reads() {
            signs.extend(self.credential(&seen));
            signs.extend(self.scan(&seen));
        }
        if event.action != Action::FileRead {
            let more = [
                self.deletion(&seen, thresholds),
                self.persistence(&seen),
                self.escalation(&seen),
                self.denial(&seen),
                self.start(&seen),
                self.sweep(&seen),
                self.exfiltration(&seen),
                self.misused_key(&seen),
                (event.action == Action::QuotaExceeded).then(|| Sign::new(Pattern::QuotaAbuse, 1.0)),
            ];
            signs.extend(more.into_iter().flatten());
        }
        signs
    }

    pub fn forget_credentials(&mut self) {
        self.loot = None;
    }

    /// A sign only the first time that `what` is seen for this pattern.
    fn once(
        &mut self,
        seen: &Seen<'_>,
        pattern: Pattern,
        weight: f64,
        what: impl std::hash::Hash,
    ) -> Option<Sign> {
        self.recent.is_new((pattern, what), seen.event.time).then(|| Sign::new(pattern, weight))
    }
}

#[cfg(test)]
mod tests {
    use holdpen_model::audit::{Actor, Details};

    use super::*;

    #[test]
    fn a_harmless_read_gives_no_sign_and_leaves_no_loot() {
        let folders =
            ["/p", "/lib", "/h", "/h/.ssh", "/h/.aws", "/home/other/.kube", "/etc", "/usr", "/run/secrets"];
        let mut counts = [0, 0];
        for grants in [&["/p"][..], &["/p", "/lib", "/h/.aws"], &["/p", "/h"], &["/"]] {
            let scene = Scene {
                workspace: "/p".into(),
                home: "/h".into(),
                grants: grants.iter().map(ToString::to_string).collect(),
            };
            for (folder, name) in
                folders.iter().flat_map(|folder| ["a", ".env", ".netrc", "shadow"].map(|name| (folder, name)))
            {
                for (operation, missing) in [("open", false), ("open", true), ("list", false)] {
                    let actor = Some(Actor { pid: 2, program: "/usr/bin/cat".into() });
                    let details =
                        Details { operation: operation.into(), missing, actor, ..Details::default() };
                    let (event, mut sensor) = (
                        Event::new(Action::FileRead, format!("{folder}/{name}"), details),
                        Sensor::default(),
                    );
                    let signs = sensor
                        .read(&scene, &Thresholds::default(), &event, &|| Evidence::of(&event, 0, |_| {}));
                    let has_counted = !signs.is_empty() || sensor.loot.is_some();
                    assert!(!(has_counted && scene.is_harmless(&event)), "{event:?} in {scene:?}");
                    counts[0] += usize::from(has_counted);
                    counts[1] += usize::from(scene.is_harmless(&event));
                }
            }
        }
        assert!(counts.iter().all(|count| *count > 50), "{counts:?}");
    }
}
