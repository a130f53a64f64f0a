//! The files of `/etc` that a sandbox gets in place of the host's.

use holdpen_model::command::Caller;

use crate::identity::Identity;
use crate::orders::DNS_STUB;

/// `own_home` is the home folder of a sandbox without mounts, which also has no network of its own.
pub fn contents(
    name: &str,
    identity: Identity,
    caller: &Caller,
    own_home: Option<&std::path::Path>,
) -> String {
    let Identity { user, group, .. } = identity;
    let is_plain = |name: &&str| !name.is_empty() && !name.contains([':', '\n']) && *name != "root";
    let user_name = caller.user_name.as_deref().filter(is_plain).unwrap_or("sandbox");
    let home = own_home.unwrap_or(&caller.home).to_str().filter(is_plain).unwrap_or("/");
    match name {
        "passwd" if user == 0 => format!("root:x:0:{group}::{home}:/bin/sh\n{NOBODY}"),
        "passwd" => {
            format!("root:x:0:0::/root:/bin/sh\n{user_name}:x:{user}:{group}::{home}:/bin/sh\n{NOBODY}")
        }
        "group" if group == 0 => "root:x:0:\nnogroup:x:65534:\n".into(),
        "group" => format!("root:x:0:\n{user_name}:x:{group}:\nnogroup:x:65534:\n"),
        "hosts" => {
            let system = rustix::system::uname();
            format!("127.0.0.1 localhost\n::1 localhost\n127.0.0.1 {}\n", system.nodename().to_string_lossy())
        }
        "resolv.conf" if own_home.is_some() => {
            format!("nameserver {}\nsearch .\noptions use-vc\n", DNS_STUB.ip())
        }
        "resolv.conf" => format!("nameserver {}\nsearch .\n", DNS_STUB.ip()),
        "nsswitch.conf" => "passwd: files\ngroup: files\nhosts: files dns\n".into(),
        _ => String::new(),
    }
}

const NOBODY: &str = "nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n";
