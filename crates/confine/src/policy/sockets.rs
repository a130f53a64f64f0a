//! The host's Unix sockets. Neither a read-only mount nor a network namespace stops a connection to one.

use std::collections::HashSet;
use std::path::PathBuf;

use holdpen_model::command::Caller;
use holdpen_model::policy::Policy;
use holdpen_model::rules::{Mark, Zone};
use holdpen_model::{Context, RawPath, Result, spelling};
use holdpen_sys::proc_text::socket_path;

use super::draft::Draft;
use super::resolved::Node;

pub fn add_granted(draft: &mut Draft, policy: &Policy, caller: &Caller) {
    for socket in policy.permissions.network.sockets.iter().chain(&caller.sockets) {
        let found = draft.host.find(socket);
        let objection = match draft.zone(&found.real) {
            Zone::State => "it lies in holdpen's own state",
            Zone::Denied => "it is denied",
            _ if !found.is_socket() => "no socket is there",
            _ if draft.planted_link(&found).is_some() => "a command could have made a link on its way",
            _ => {
                draft.show_links(&found);
                draft.mark(&found.real, Mark::Link);
                draft.policy.nodes.insert(found.real.clone(), Node::GrantedSocket);
                draft.policy.rules.sockets.push(RawPath(found.real));
                continue;
            }
        };
        draft.warn(format!("{socket} is not granted: {objection}"));
    }
}

/// Makes a node of each socket that the host has bound in a grant, where only a mount over it can close it.
pub fn add_the_hosts(draft: &mut Draft) -> Result<()> {
    if draft.policy.platform.walls_host_sockets() {
        return Ok(());
    }
    let table = std::fs::read("/proc/net/unix").cannot("list the host's sockets")?;
    let names = table.split(|byte| *byte == b'\n').skip(1).filter_map(socket_path);
    let names: HashSet<PathBuf> = names.map(|name| spelling::borrowed(name).into_owned().into()).collect();
    for name in names {
        // A relative name does not say where it was bound. The top of a grant is the likely place.
        let places: Vec<PathBuf> = match name.is_absolute() {
            true => vec![name],
            false => draft.policy.grants.iter().map(|grant| grant.join(&name)).collect(),
        };
        for place in places {
            let found = draft.host.find(&place);
            let is_granted = draft.policy.rules.sockets.iter().any(|socket| socket.0 == found.real);
            if found.is_socket() && draft.zone(&found.real).shows_host() && !is_granted {
                draft.policy.nodes.insert(found.real, Node::HostSocket);
            }
        }
    }
    Ok(())
}
