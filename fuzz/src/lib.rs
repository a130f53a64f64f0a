//! Each function takes any bytes, and panics if holdpen does, or breaks a promise.

mod requests;

pub use requests::requests;

use std::ffi::OsStr;
use std::fmt::{Debug, Display};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Mutex;

use holdpen_backends::file_ops::{End, FileOperation, Runner, Unpacked};
use holdpen_backends::wire::messages::{EngineRequest, Report};
use holdpen_backends::wire::{Side, Wire};
use holdpen_intercept::Inspector;
use holdpen_model::command::Proxies;
use holdpen_model::policy::{
    CallName, Defaults, Denial, Folders, Hook, Host, HostAlias, HostRule, Layer, Policy, PolicyBuilder,
    PortMapping, QuotaKind,
};
use holdpen_model::risk::Thresholds;
use holdpen_model::text::{decode, encode, printable};
use holdpen_model::time::Timestamp;
use holdpen_model::{RawPath, git_config, installs, line};
use holdpen_supervisor::Proxy;
use holdpen_sys::proc_text::{self, Stat};

fn folders() -> Folders {
    Folders { current: "/absent/project".into(), home: "/absent".into() }
}

/// The files of `/proc`, and the proxy settings. No name that a process takes changes what is read of it.
pub fn host(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = (Stat::parse(bytes), proc_text::size(bytes, "RssAnon"), proc_text::listener(&text));
    assert!(proc_text::socket_path(bytes).is_none_or(|path| bytes.ends_with(path)));

    let stat = [b"7 (", bytes, b") S 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n"].concat();
    assert_eq!(Stat::parse(&stat).map(|stat| (stat.state, stat.parent, stat.started_at)), Some(('S', 4, 22)));
    let name = bytes.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(&b"\\n"[..]);
    let status = [b"Name:\t", &name[..], b"\nRssAnon:\t       3 kB\n"].concat();
    assert_eq!(proc_text::size(&status, "RssAnon"), Some(3 << 10));

    let (setting, exempt) = text.split_once('\n').unwrap_or((&text, ""));
    let proxies = Proxies { http: None, https: Some(setting.into()), exempt: exempt.into() };
    let choose = |host: &str| Proxy::choose(&proxies, &host.parse().expect("a host"), 443);
    let _ = (choose("api.test"), choose("192.0.2.1"));
    assert!(matches!(choose("127.0.0.1"), Ok(None)));
}

/// Policy files, and srt's settings. What is taken can be stored and read back.
pub fn policy(bytes: &[u8]) {
    for layer in
        ["a.toml", "a.json"].into_iter().filter_map(|name| Layer::from_file(name.as_ref(), bytes).ok())
    {
        let mut builder = PolicyBuilder::new(Defaults::Run, &folders().current, folders());
        if let Ok((policy, _)) = builder.replace(layer).and_then(|()| builder.finish()) {
            let stored = serde_json::to_string(&policy).expect("it is stored");
            assert_eq!(serde_json::from_str::<Policy>(&stored).expect("it is read back"), policy);
        }
    }
    if bytes.starts_with(b"{") || bytes.contains(&b'=') {
        let file = tempfile::NamedTempFile::new().expect("a file");
        std::fs::write(&file, bytes).expect("its contents");
        if let Ok(draft) = holdpen_manager::drafts::import(file.path(), &folders()) {
            let written = draft.to_toml();
            Layer::from_file("a.toml".as_ref(), written.as_bytes()).expect(&written);
        }
    }
}

/// The settings of package tools, a user's own profile, and an export that our key never signed.
pub fn settings(bytes: &[u8]) {
    let home = tempfile::tempdir().expect("a folder");
    for file in [
        ".npmrc",
        ".pip/pip.conf",
        ".cargo/config.toml",
        ".config/go/env",
        ".config/holdpen/profiles/own.toml",
    ] {
        let file = home.path().join(file);
        std::fs::create_dir_all(file.with_file_name(""))
            .and_then(|()| std::fs::write(file, bytes))
            .expect("a file");
    }
    let user = holdpen_manager::HostEnvironment::without_variables(Folders {
        home: home.path().into(),
        ..folders()
    });
    for profile in
        ["npm", "pypi", "crates", "go", "own"].into_iter().filter_map(|name| user.profile(name).ok())
    {
        profile.hosts.iter().for_each(|host| assert_eq!(host.to_string().parse().ok().as_ref(), Some(host)));
    }
    // The curve's base point.
    let key = format!("58{}", "66".repeat(31)).parse().expect("a key");
    assert!(!holdpen_store::verify_export(bytes, &key).is_ok_and(|found| found.ok));
}

fn reads_back<T: FromStr + Display + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse::<T>().ok(), Some(value));
    }
}

/// Single rules, amounts, names, shell lines and git's settings.
pub fn text(bytes: &[u8]) {
    let raw = OsStr::from_bytes(bytes);
    let text = encode(raw);
    assert_eq!(decode(&text), raw);
    assert!(!printable(&text).contains(char::is_control));
    for check in
        [reads_back::<Host>, reads_back::<HostRule>, reads_back::<HostAlias>, reads_back::<PortMapping>]
    {
        check(&text);
    }
    // An unknown name is compared with every known one, which would take nearly all of the time.
    text.strip_prefix("call ").into_iter().for_each(reads_back::<CallName>);
    let _ = (
        text.parse::<Denial>(),
        text.parse::<Thresholds>(),
        text.parse::<Timestamp>(),
        Host::parse_address(&text),
    );
    QuotaKind::ALL.into_iter().for_each(|kind| {
        _ = kind.unit().parse_limit(&text).map(|limit| limit.map(|limit| kind.format(limit)))
    });
    git_config::parse(&text).iter().for_each(|(key, value)| _ = git_config::may_run(key, value));
    assert!(!line::arguments(raw).is_empty());
    installs::recognise(&line::words(raw).iter().map(encode).collect::<Vec<_>>());
    Hook { line: text, folder: RawPath(folders().current) }.named_paths(&folders().home);
}

/// What a command sends to the gateway. The first byte says how it is split, which must hide no name.
pub fn traffic(bytes: &[u8]) {
    let Some((step, sent)) = bytes.split_first() else { return };
    holdpen_engine::dns::answer(sent, |name| (name.len() % 2 == 0).then_some([192, 0, 2, 1].into()));
    let names_in = |step: usize| {
        let names = Mutex::new(Vec::new());
        let check = |host: &Host| {
            names.lock().expect("a lock").push(host.clone());
            Ok(())
        };
        let mut inspector = Inspector::new(&check, None);
        let passed: Vec<Vec<u8>> =
            sent.chunks(step).map(|part| inspector.take(part).ok()).collect::<Option<_>>()?;
        assert!(sent.starts_with(&passed.concat()));
        Some(std::mem::take(&mut *names.lock().expect("a lock")))
    };
    if let Some((whole, split)) = names_in(usize::MAX).zip(names_in(usize::from(*step) + 1)) {
        assert_eq!(whole, split);
    }
}

/// Frames and messages, as either end of an engine's channel hears them.
pub fn wire(bytes: &[u8]) {
    for side in [Side::Supervisor, Side::Engine] {
        let wire = Wire::new(std::io::sink(), side);
        let (stream, call) = (wire.open_stream(), wire.begin(&EngineRequest::Beat));
        match side {
            Side::Supervisor => wire.listen(bytes, |_, _: (u64, Report), _| Ok(())),
            Side::Engine => wire.listen(bytes, |_, _: EngineRequest, _| Ok(())),
        }
        // Whoever waits is let go.
        let _ = (stream.drain_into(std::io::sink()), call.wait::<bool>());
        assert!(!wire.is_open());
    }
    let _ = (
        serde_json::from_slice::<EngineRequest>(bytes),
        serde_json::from_slice::<Report>(bytes),
        serde_json::from_slice::<FileOperation>(bytes),
    );
}

/// A tree that comes from a pod. Nothing of it lands outside its destination.
pub fn transfer(mut bytes: &[u8]) {
    let top = tempfile::tempdir().expect("a folder");
    std::fs::create_dir(top.path().join("beside")).expect("a folder");
    let unpack = FileOperation::Unpack {
        destination: End { root: None, path: RawPath(top.path().join("copy")) },
        name: None,
    };
    let _ = Runner::Here.run_with::<Unpacked>(unpack, &mut bytes, &mut std::io::sink());
    let names = |folder: &Path| {
        std::fs::read_dir(folder).expect("a listing").flatten().map(|entry| entry.file_name())
    };
    assert!(
        names(top.path()).all(|name| name == "beside" || name == "copy")
            && names(&top.path().join("beside")).count() == 0
    );
}
