//! The server's memory is bounded, whatever its clients send or leave unread.

use crate::support::World;

/// It leaves a fifth of a 512 MiB cap for the kernel's own use.
const MOST: u64 = 410;

fn survives(case: &str) {
    let w = World::of_user();
    w.write("client.py", include_str!("support/greedy_client.py"));
    // The address space that it may take bounds this case, if the server does not.
    let peak: u64 =
        w.sh(&format!("ulimit -d 6000000 && python3 client.py {case}")).ok().out.trim().parse().unwrap();
    println!("{case}: {peak} MiB");
    assert!(peak < MOST, "{peak} MiB");
}

#[test]
fn replies_that_nobody_reads() {
    survives("unread");
}

#[test]
fn the_largest_messages_and_replies() {
    survives("largest");
}

#[test]
fn messages_that_grow_when_they_are_parsed() {
    survives("shapes");
}

#[test]
fn the_same_over_mcp() {
    survives("mcp");
}
