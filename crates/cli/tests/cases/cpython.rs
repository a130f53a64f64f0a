//! CPython's own tests of the operating system pass inside as they do outside.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::support::{World, python};

const SUITES: &str = "test_os test_posix test_shutil test_tempfile test_pathlib test_glob test_fcntl test_pty \
    test_mmap test_select test_asyncio.test_unix_events test_asyncio.test_streams";

static BARE: LazyLock<BTreeSet<String>> = LazyLock::new(|| passing(&World::of_user(), ""));

fn passing(w: &World, start: &str) -> BTreeSet<String> {
    w.sh(&format!("rm -f results.xml; {start} /usr/bin/python3 -m test --junit-xml results.xml {SUITES}"));
    let list = python(
        "from xml.etree import ElementTree as tree
for case in tree.parse('results.xml').iter('testcase'):
    if not any(part.tag in ('skipped', 'failure', 'error') for part in case): print(case.get('name'))",
    );
    w.sh(&list).ok().out.lines().map(str::to_owned).collect()
}

fn loses_at_most(most: usize, flags: &str) {
    let inside = passing(&World::of_user(), &format!("holdpen run {flags} --"));
    let lost: Vec<_> = BARE.difference(&inside).collect();
    println!("{} pass bare, and {} of them inside; lost: {lost:?}", BARE.len(), BARE.len() - lost.len());
    assert!(BARE.len() > 1000 && lost.len() <= most);
}

#[test]
fn at_most_one_test_is_lost_under_full_audit() {
    loses_at_most(1, "--audit full");
}

#[test]
fn at_most_five_tests_are_lost_under_landlock() {
    loses_at_most(5, "--isolation landlock");
}
