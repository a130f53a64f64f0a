//! What holds for every policy and every input.
#![allow(clippy::unwrap_used)]

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use holdpen_model::policy::{Denial, Host, HostRule, Layer, Network};
use holdpen_model::rules::{Access, Mark, Operation, Rules};
use holdpen_model::text::{decode, encode, printable, quote};
use holdpen_model::units::Unit;
use holdpen_model::{git_config, line};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

fn path() -> impl Strategy<Value = PathBuf> {
    vec(select(vec!["a", "b", "ab"]), 1..5).prop_map(|names| Path::new("/").join(names.join("/")))
}

fn file_rules() -> impl Strategy<Value = Vec<(PathBuf, Mark)>> {
    vec((path(), select(vec![Mark::Read, Mark::Write, Mark::Denied])), 0..10)
}

fn allows(marks: &[(PathBuf, Mark)], access: Access, path: &Path) -> bool {
    let mut rules = Rules::default();
    marks.iter().for_each(|(path, mark)| rules.files.mark(path, *mark));
    rules.decide(Operation::File { access, path, host_only: false }).allowed
}

fn host_rules() -> impl Strategy<Value = Vec<HostRule>> {
    let rule =
        (select(vec!["*", "*.test", "*.a.test", "a.test", "b.a.test"]), select(vec!["", ":80", ":443"]));
    vec(rule.prop_map(|(host, port)| format!("{host}{port}").parse().unwrap()), 0..5)
}

fn reaches(allowed: &[HostRule], denied: &[HostRule], host: &str) -> bool {
    let network = Network { allowed: allowed.into(), denied: denied.into(), ..Network::default() };
    network.decide(&host.parse::<Host>().unwrap(), Some(443)).allowed
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_deepest_file_rule_wins_and_denial_wins_a_tie(marks in file_rules(), folder in path()) {
        let file = folder.join("file");
        let rank = |(path, mark): &&(PathBuf, Mark)| (path.iter().count(), *mark == Mark::Denied, *mark == Mark::Write);
        let winner = marks.iter().filter(|(path, _)| file.starts_with(path)).max_by_key(rank).map(|(_, mark)| *mark);
        prop_assert_eq!(allows(&marks, Access::Read, &file), matches!(winner, Some(Mark::Read | Mark::Write)));
        prop_assert_eq!(allows(&marks, Access::Write, &file), winner == Some(Mark::Write));
    }

    #[test]
    fn no_grant_opens_the_state(mut marks in file_rules(), state in path()) {
        marks.extend([(state.clone(), Mark::State), (state.join("key"), Mark::Write)]);
        prop_assert!(!allows(&marks, Access::Read, &state.join("key")));
    }

    #[test]
    fn the_order_and_spelling_of_hosts_never_matter(mut allowed in host_rules(), mut denied in host_rules()) {
        let before = reaches(&allowed, &denied, "b.a.test");
        allowed.reverse();
        denied.reverse();
        prop_assert_eq!(reaches(&allowed, &denied, "B.a.TEST."), before);
    }

    #[test]
    fn a_denial_never_opens_a_host_and_beats_its_twin(allowed in host_rules(), denied in host_rules()) {
        prop_assert!(!reaches(&allowed, &denied, "b.a.test") || reaches(&allowed, &[], "b.a.test"));
        prop_assert!(!reaches(&allowed, &allowed, "b.a.test"));
    }

    #[test]
    fn any_bytes_survive_json_and_cannot_act_on_a_terminal(bytes in vec(any::<u8>(), 0..40)) {
        let raw = OsString::from_vec(bytes);
        prop_assert!(!printable(&encode(&raw)).contains(char::is_control));
        prop_assert_eq!(decode(&encode(&raw)), raw);
    }

    #[test]
    fn a_quoted_word_is_one_word_to_a_shell(word in "[ -~]{0,12}") {
        prop_assert_eq!(shlex::split(&quote(&word)), Some(vec![word]));
    }

    #[test]
    fn a_denial_that_parses_survives_storage(text in r"[ab/*?\[\]{},.\\]{0,10}") {
        if let Ok(Denial::Path(path)) = text.parse::<Denial>() {
            prop_assert_eq!(Denial::Path(path.clone()).to_string().parse(), Ok(Denial::Path(path)));
        }
    }

    #[test]
    fn no_text_makes_a_parser_panic(text in r#"[-\[\]{}"'=:.,*/\\a-e0-9 \né文]{0,30}"#) {
        let _ = (text.parse::<HostRule>(), text.parse::<Denial>(), Unit::Size(1).parse(&text));
        let _ = (Layer::from_file("policy".as_ref(), text.as_bytes()), git_config::parse(&text));
        prop_assert!(!line::arguments(text.as_ref()).is_empty());
    }
}
