//! The console in real Chromium, as an ordinary user.

use crate::sdks::bring;
use crate::support::World;

fn in_chromium(file: &str, width: u32) {
    let w = World::of_user();
    bring(&w, "sdk");
    let passed = ["SHOTS", "PATIENCE"]
        .iter()
        .filter_map(|name| Some(format!("{name}={} ", std::env::var(name).ok()?)));
    let passed: String = passed.collect();
    w.sh(&format!("{passed}WIDTH={width} node sdk/typescript/test/console/{file}.test.js"))
        .ok()
        .says("# fail 0")
        .lacks("# pass 0");
}

#[test]
fn reviewing_with_the_mouse() {
    in_chromium("review", 1280);
}

#[test]
fn reviewing_on_a_narrow_page_by_keyboard() {
    in_chromium("review", 400);
}

#[test]
fn watching_with_the_mouse() {
    in_chromium("watch", 1280);
}

#[test]
fn watching_on_a_narrow_page_by_keyboard() {
    in_chromium("watch", 400);
}
