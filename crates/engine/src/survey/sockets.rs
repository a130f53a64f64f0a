//! The host's Unix sockets. Neither a read-only mount nor a network namespace stops a connection.

use std::collections::HashSet;
use std::path::PathBuf;

use holdpen_model::rules::{Mark, Zone};
use holdpen_model::{Context, RawPath, Result};

use super::{Landmark, Survey};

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
        let names: HashSet<PathBuf> =
            table.split(|byte| *byte == b'\n').skip(1).filter_map(bound_name).collect();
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

/// The eighth field of a line, which may hold spaces. An `@` starts an abstract name.
fn bound_name(line: &[u8]) -> Option<PathBuf> {
    let mut rest = line;
    for _ in 0..7 {
        rest = rest.trim_ascii_start();
        rest = &rest[rest.iter().position(|byte| *byte == b' ')?..];
    }
    rest.get(1..)
        .filter(|name| !name.starts_with(b"@"))
        .map(|name| holdpen_model::spelling::borrowed(name).into_owned().into())
}
