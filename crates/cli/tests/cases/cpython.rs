//! CPython's own tests of the operating system pass inside as they do outside.

use std::collections::BTreeSet;

use crate::support::{World, python};

const SUITES: &str = "test_os test_posix test_shutil test_tempfile test_pathlib test_glob test_fcntl test_pty \
    test_mmap test_select test_asyncio.test_unix_events test_asyncio.test_streams";

fn passing(w: &World, start: &str) -> BTreeSet<String> {
    w.sh(&format!("rm -f results.xml; {start} /usr/bin/python3 -m test --junit-xml results.xml {SUITES}"));
    let list = python(
        "from xml.etree import ElementTree as tree
for case in tree.parse('results.xml').iter('testcase'):
    if not any(part.tag in ('skipped', 'failure', 'error') for part in case): print(case.get('name'))",
    );
    w.sh(&list).ok().out.lines().map(str::to_owned).collect()
}

#[test]
fn at_most_one_test_is_lost_under_full_audit() {
    let w = World::of_user();
    let (bare, inside) = (passing(&w, ""), passing(&w, "holdpen run --audit full --"));
    let lost: Vec<_> = bare.difference(&inside).collect();
    println!("{} pass bare, and {} of them inside; lost: {lost:?}", bare.len(), bare.len() - lost.len());
    assert!(bare.len() > 1000 && lost.len() <= 1);
}

#[test]
fn at_most_five_tests_are_lost_under_landlock() {
    let w = World::of_user();
    let (bare, inside) = (passing(&w, ""), passing(&w, "holdpen run --isolation landlock --"));
    let lost: Vec<_> = bare.difference(&inside).collect();
    println!("{} pass bare, and {} of them inside; lost: {lost:?}", bare.len(), bare.len() - lost.len());
    assert!(bare.len() > 1000 && lost.len() <= 5);
}
