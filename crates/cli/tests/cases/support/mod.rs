//! What the cases share.

mod cgroups;
pub mod fixtures;
pub mod network;
pub mod person;
mod race;
mod ran;
pub mod registries;
pub mod rpc;
pub mod tls;
pub mod tmux;
mod wall;
mod world;

use std::time::{Duration, Instant};

pub use race::Race;
pub use ran::Ran;
pub use wall::{IMAGE, Wall};
pub use world::{ORDINARY_USER, SECRET, World};

/// Makes each function two tests: `NAME::as_root` and `NAME::as_user`.
macro_rules! cases {
    ($($(#[$note:meta])* fn $name:ident($world:ident) $body:block)+) => {$(
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            fn case($world: &$crate::support::World) $body

            $(#[$note])*
            #[test]
            fn as_root() {
                case(&$crate::support::World::of_root());
            }

            $(#[$note])*
            #[test]
            fn as_user() {
                case(&$crate::support::World::of_user());
            }
        }
    )+};
}

/// As `cases!`, each on a network of its own that has only loopback, so nothing can leave the machine.
macro_rules! network_cases {
    ($($(#[$note:meta])* fn $name:ident($world:ident) $body:block)+) => {
        cases! { $($(#[$note])* fn $name($world) { $crate::support::network::apart($world, || $body) })+ }
    };
}

pub const ISOLATIONS: [&str; 2] = ["--isolation namespaces", "--isolation landlock"];

/// Long enough for an emulated CPU. No case passes or fails by its speed.
pub const PATIENCE: Duration = Duration::from_secs(240);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// One shell word.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A shell line that runs this Python program.
pub fn python(program: &str) -> String {
    let indent = program.lines().filter(|line| !line.trim().is_empty());
    let indent = indent.map(|line| line.len() - line.trim_start().len()).min().unwrap_or(0);
    let lines: Vec<&str> = program.lines().map(|line| line.get(indent..).unwrap_or_default()).collect();
    format!("python3 -c {}", quoted(&lines.join("\n")))
}
