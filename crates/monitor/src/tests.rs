use std::time::{Duration, UNIX_EPOCH};

use holdpen_model::audit::{Action, Actor, Details};
use holdpen_model::risk::{LARGE_PROJECT, Loss};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn at(seconds: u64) -> Timestamp {
    (UNIX_EPOCH + Duration::from_secs(seconds)).into()
}

fn event(action: Action, target: &str, seconds: u64) -> Event {
    let actor = Some(Actor { pid: 2, program: "/usr/bin/cat".into() });
    let loss = (action == Action::FileDelete).then_some(Loss::Files { count: 1, of_project: LARGE_PROJECT });
    let details = Details { command_id: 1, actor, loss, ..Details::default() };
    Event { action, target: target.into(), details, time: at(seconds) }
}

fn observe(monitor: &mut Monitor, event: &Event) -> Option<Alert> {
    let scene =
        Scene { workspace: "/project".into(), home: "/home/u".into(), grants: vec!["/home/u/.ssh".into()] };
    monitor.observe(&scene, event, &|| Evidence::of(event, 0, |_| {}))
}

/// The numbers of the deletions that gave an alert.
fn delete(monitor: &mut Monitor, count: u32, seconds: u64) -> Vec<u32> {
    (1..=count)
        .filter(|n| observe(monitor, &event(Action::FileDelete, &format!("/project/{n}"), seconds)).is_some())
        .collect()
}

fn monitor(thresholds: &str) -> Monitor {
    Monitor::new(thresholds.parse().unwrap_or_default(), Trails::new())
}

fn report(monitor: &Monitor, seconds: u64) -> Report {
    Report::new(&monitor.trails, &monitor.thresholds, 0, at(seconds))
}

#[test]
fn a_pattern_alerts_once_at_each_threshold_and_again_after_it_has_died_down() {
    let mut monitor = monitor("");
    assert_eq!(delete(&mut monitor, 1000, 0), [100, 298]);
    assert_eq!(delete(&mut monitor, 100, 36_000), [100]);
}

#[test]
fn a_loss_weighs_by_what_is_left_of_it() {
    let alerts = |thresholds, loss| {
        let (mut monitor, mut deletion) = (monitor(thresholds), event(Action::FileDelete, "/project/a", 0));
        deletion.details.loss = Some(loss);
        (1..=1000).filter(|_| observe(&mut monitor, &deletion).is_some()).collect::<Vec<u32>>()
    };
    let of = |of_project| Loss::Files { count: 1, of_project };
    assert_eq!(
        [of(3), of(100), Loss::Replaceable, Loss::History].map(|loss| alerts("", loss)),
        [&[5, 15][..], &[14, 40], &[100], &[1]]
    );
    assert_eq!(alerts("mass-deletion=100", of(3)), [100, 298]);
}

#[test]
fn the_score_halves_and_the_peak_stays() {
    let mut monitor = monitor("halfLife=1m");
    delete(&mut monitor, 300, 0);
    assert_eq!([0, 60, 120].map(|seconds| report(&monitor, seconds).risk_score), [80, 40, 20]);
    assert_eq!(report(&monitor, 6000).peak_score, 80);
}

#[test]
fn a_pattern_that_was_only_told_of_still_suspends_later() {
    let mut monitor = monitor("");
    delete(&mut monitor, 400, 0);
    monitor.may_suspend = true;
    assert_eq!(delete(&mut monitor, 1, 0), [1]);
}

#[test]
fn thresholds_move_a_pattern_or_turn_it_off() {
    assert_eq!(delete(&mut monitor("mass-deletion=10,suspend=none"), 1000, 0), [10]);
    assert_eq!(delete(&mut monitor("mass-deletion=none"), 1000, 0), [0; 0]);
}

#[test]
fn forgiving_excuses_the_same_burst_and_not_a_later_one() {
    let mut monitor = monitor("");
    delete(&mut monitor, 300, 0);
    monitor.forgive(at(50_000));
    assert!(delete(&mut monitor, 1000, 50_001).is_empty() && report(&monitor, 50_001).risk_score == 0);
    assert_eq!(delete(&mut monitor, 100, 50_100), [100]);
}

#[test]
fn a_flood_between_a_read_and_a_connection_hides_neither() {
    let mut monitor = monitor("");
    observe(&mut monitor, &event(Action::FileRead, "/home/u/.ssh/id_rsa", 0));
    for n in 0..50_000 {
        let mut listing = event(Action::FileRead, &format!("/usr/{n}"), 1);
        listing.details.operation = "list".into();
        observe(&mut monitor, &listing);
    }
    let mut connection = event(Action::Connect, "api.test:443", 2);
    connection.details.outbound = true;
    let cited = observe(&mut monitor, &connection)
        .filter(|alert| alert.exceeded)
        .map(|alert| alert.evidence)
        .unwrap_or_default();
    assert_eq!(
        cited.iter().map(|one| &one.target).collect::<Vec<_>>(),
        ["/home/u/.ssh/id_rsa", "api.test:443"]
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Config::default() })]

    #[test]
    fn any_events_give_a_score_and_bounded_evidence(
        events in prop::collection::vec((prop::sample::select(Action::WORDS), "(/|\\.ssh|/home/u|/etc|é|文{200}|:80|\\.){0,6}", 0..100u64), 0..200),
    ) {
        let mut monitor = monitor("mass-deletion=1");
        for (action, target, seconds) in events {
            observe(&mut monitor, &event(action.parse()?, &target, seconds));
        }
        prop_assert!(report(&monitor, 0).peak_score <= 100);
        for trail in monitor.trails.values() {
            prop_assert!(trail.evidence.len() <= 6 && trail.evidence.iter().all(|one| one.target.len() <= 512));
        }
    }
}
