//! The files of `/etc` that a sandbox gets in place of the host's.

use holdpen_model::command::Caller;
use holdpen_model::rules::{Mark, Zone};
use holdpen_sys::identity::Identity;

use super::draft::Draft;
use super::resolved::Node;
use crate::addresses::DNS_STUB;

pub fn add(draft: &mut Draft, caller: &Caller) {
    let (platform, Identity { user, group, .. }) = (&draft.policy.platform, draft.policy.platform.identity);
    let is_plain = |name: &&str| !name.is_empty() && !name.contains([':', '\n']) && *name != "root";
    let name = caller.user_name.as_deref().filter(is_plain).unwrap_or("sandbox");
    let home = draft.policy.own_home().unwrap_or(&caller.home).to_str().filter(is_plain).unwrap_or("/");
    let shell = caller.shell.as_deref().filter(is_plain).unwrap_or("/bin/sh");
    let users = match user {
        0 => format!("root:x:0:{group}::{home}:{shell}\n"),
        _ => format!("root:x:0:0::/root:/bin/sh\n{name}:x:{user}:{group}::{home}:{shell}\n"),
    };
    let own_group = if group == 0 { String::new() } else { format!("{name}:x:{group}:\n") };
    // Without a network namespace the stub's UDP port is not ours to take, so glibc is told to ask over TCP.
    let options = if platform.capabilities.has_mounts { "" } else { "options use-vc\n" };
    // The host's names and resolver mean nothing inside, so those three are replaced even where `/etc` is granted.
    let files = [
        ("passwd", false, format!("{users}nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n")),
        ("group", false, format!("root:x:0:\n{own_group}nogroup:x:65534:\n")),
        ("hosts", true, format!("127.0.0.1 localhost\n::1 localhost\n127.0.0.1 {}\n", platform.host_name)),
        ("resolv.conf", true, format!("nameserver {}\nsearch .\n{options}", DNS_STUB.ip())),
        ("nsswitch.conf", true, "passwd: files\ngroup: files\nhosts: files dns\n".into()),
    ];
    for (name, is_always_ours, text) in files {
        let path = std::path::Path::new("/etc").join(name);
        draft.mark(&path, Mark::Runtime);
        if draft.zone(&path) == Zone::Runtime || (is_always_ours && draft.zone(&path) == Zone::Read) {
            draft.policy.nodes.insert(path, Node::Text { text, hides: false });
        }
    }
}
