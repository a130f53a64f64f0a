//! The host's Unix sockets. Neither a read-only mount nor a network namespace stops a connection.

use std::collections::HashSet;
use std::path::PathBuf;

use holdpen_model::rules::{Mark, Zone};
use holdpen_model::{Context, RawPath, Result, spelling};

use super::{Landmark, Survey};
use crate::proc_text::socket_path;

impl Survey {
    pub(super) fn add_granted_sockets(&mut self, sockets: &[RawPath]) {
        for socket in sockets {
            let found = self.host.find(socket);
            let objection = match self.zone(&found.real) {
                Zone::State => "it lies in holdpen's own state",
                Zone::Denied => "it is denied",
                _ if !found.is_socket() => "no socket is there",
                _ if self.planted_link(&found).is_some() => "a command could have made a link on its way",
                _ => {
                    self.show_links(&found);
                    self.rules.files.mark(&found.real, Mark::Link);
                    self.landmarks.insert(found.real.clone(), Landmark::GrantedSocket);
                    self.rules.sockets.push(RawPath(found.real));
                    continue;
                }
            };
            self.warnings.push(format!("{socket} is not granted: {objection}"));
        }
    }

    pub(super) fn add_host_sockets(&mut self) -> Result<()> {
        let table = std::fs::read("/proc/net/unix").cannot("list the host's sockets")?;
        let names = table.split(|byte| *byte == b'\n').skip(1).filter_map(socket_path);
        let names: HashSet<PathBuf> =
            names.map(|name| spelling::borrowed(name).into_owned().into()).collect();
        for name in names {
            // A relative name does not say where it was bound. The top of a grant is the likely place.
            let places: Vec<PathBuf> = match name.is_absolute() {
                true => vec![name],
                false => self.grants.iter().map(|grant| grant.join(&name)).collect(),
            };
            for found in places.iter().map(|place| self.host.find(place)).collect::<Vec<_>>() {
                let is_exposed = found.is_socket() && self.zone(&found.real).shows_host();
                if is_exposed && !self.rules.sockets.iter().any(|socket| socket.0 == found.real) {
                    self.landmarks.insert(found.real, Landmark::HostSocket);
                }
            }
        }
        Ok(())
    }
}
