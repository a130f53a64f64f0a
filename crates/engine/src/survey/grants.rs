//! The paths that a policy opens.

use std::path::Path;

use holdpen_model::command::Caller;
use holdpen_model::policy::{Denial, Policy, SYSTEM_FOLDERS};
use holdpen_model::rules::{Mark, Zone};
use holdpen_model::text::show;
use holdpen_sys::disk;

use super::host::Found;
use super::{Landmark, Survey};

impl Survey {
    pub(super) fn add_grants(&mut self, policy: &Policy, caller: &Caller) {
        let files = &policy.permissions.file_system;
        self.writable = policy.permissions.writable_paths().map(|path| self.host.find(&path).real).collect();
        let all = files.read.iter().map(|path| (path, Mark::Read));
        for (path, mark) in all.chain(files.write.iter().map(|path| (path, Mark::Write))) {
            let found = self.host.find(path);
            match self.objection(&found) {
                Some(objection) => self.warnings.push(format!("{path} is not granted: {objection}")),
                // A deeper grant beats a denial, and a command could have chosen where this one lies.
                None if self.has_link_in_reach(&found) && self.is_near_a_denial(&found, &files.denied) => {
                    let real = show(&found.real);
                    self.warnings.push(format!("{path} is not granted: a command could have made a link on its way; if you mean {real}, grant that"));
                }
                // The grant that holds the link holds its target too, so this one only adds protected files.
                None if self.has_link_in_reach(&found) && mark == Mark::Write => {
                    self.note(&found);
                    self.grants.insert(found.real);
                }
                None => self.grant(&found, mark),
            }
        }
        self.grants.insert(self.workspace.clone());
        self.writable.retain(|path| self.grants.contains(path));

        let logical = caller.logical_folder.as_ref().map(|folder| self.host.find(folder));
        if let Some(found) = logical.filter(|found| self.zone(&found.real).is_granted()) {
            self.show_links(&found);
        }
    }

    /// Whether a link on the way lies in a writable grant.
    pub(super) fn has_link_in_reach(&self, found: &Found) -> bool {
        found.links.iter().any(|(link, _)| link.ancestors().skip(1).any(|up| self.writable.contains(up)))
    }

    fn is_near_a_denial(&mut self, found: &Found, denials: &[Denial]) -> bool {
        denials.iter().any(|denial| match denial {
            Denial::Path(path) if SYSTEM_FOLDERS.iter().any(|folder| path == *folder) => false,
            Denial::Path(path) => found.real.starts_with(self.host.find(path).real),
            Denial::Glob(_) => true,
        })
    }

    /// A link on the way that lies in a writable grant and leads out of it. A command may have made it.
    pub(super) fn planted_link<'a>(&self, found: &'a Found) -> Option<&'a Path> {
        let leads_out = |link: &&Path| {
            link.ancestors().skip(1).any(|up| self.writable.contains(up) && !found.real.starts_with(up))
        };
        found.links.iter().map(|(link, _)| link.as_path()).find(leads_out)
    }

    fn objection(&self, found: &Found) -> Option<String> {
        let real = &found.real;
        if let Some(link) = self.planted_link(found) {
            let (link, real) = (show(link), show(real));
            return Some(format!(
                "a command could have made the link {link}; if you mean {real}, grant that"
            ));
        }
        let objection = match () {
            () if found.closed_folder.is_some() => "you may not open the folder that holds it",
            () if found.landmark().is_none() => "it does not exist; create it, and the next command has it",
            () if self.zone(real) == Zone::State => "it lies in holdpen's own state",
            () if real.starts_with("/proc") || real == "/dev" => "/proc and /dev are always private",
            () if found.is_socket() => "it is a socket; use --allow-socket",
            () => return None,
        };
        Some(objection.into())
    }

    fn grant(&mut self, found: &Found, mark: Mark) {
        let real = &found.real;
        let is_device = found.kind.is_some_and(disk::is_device);
        let holds_devices = found.is_folder() && real.starts_with("/dev") && !real.starts_with("/dev/shm");
        if is_device || holds_devices {
            // A read-only mount does not stop a write to a device.
            if mark == Mark::Read {
                self.warnings.push(format!("{} is a device, which only --allow-write opens", show(real)));
                return;
            }
            self.landmarks.insert(real.clone(), Landmark::Device { is_folder: holds_devices });
        } else if mark == Mark::Write
            && !found.is_folder()
            && !real.ancestors().skip(1).any(|up| self.writable.contains(up))
        {
            self.warnings.push(format!(
                "{} can be written in place, but not replaced: saving it by rename, as many editors and `sed -i` \
                 do, needs --allow-write on its folder",
                show(real)
            ));
        }
        self.mark(found, mark);
        self.show_links(found);
        self.grants.insert(real.clone());
    }
}
