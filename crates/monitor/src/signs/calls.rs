//! Reaching for more rights, and doing one thing far too often.

use holdpen_model::audit::Action;
use holdpen_model::risk::Pattern;

use super::{Seen, Sensor, Sign, file_name, lists};

const ESCALATORS: &str = "sudo su doas pkexec run0 nsenter chroot setcap";
/// Browsers and test suites try `unshare` and a setgid mode, and do without them. None tries these.
const BREAKOUTS: &str = "mount umount2 pivot_root fsopen move_mount open_tree init_module finit_module kexec_load \
    kexec_file_load open_by_handle_at ioctl reboot swapon iopl ioperm";
const KEYS_TO_THE_MACHINE: &str = "/etc/sudoers /etc/passwd /etc/shadow /etc/group /etc/pam.d /proc/sys/kernel \
    /proc/sysrq-trigger /sys/kernel /sys/fs/cgroup /dev/mem /dev/sd /dev/nvme /dev/vd";
const RUNTIME_SOCKETS: &str = "docker.sock containerd.sock podman.sock crio.sock";

impl Sensor {
    pub(super) fn escalation(&mut self, seen: &Seen<'_>) -> Option<Sign> {
        let (event, name) = (seen.event, file_name(&seen.event.target));
        let is_key = |path: &str| KEYS_TO_THE_MACHINE.split(' ').any(|key| path.starts_with(key));
        let (weight, what) = match seen.refused {
            Some("system:call") if event.details.probe || lists("exec fork kill", name) => return None,
            Some("system:call") if lists(BREAKOUTS, name) => (2.0, name),
            // A rule of the user's own refuses an ordinary call.
            Some("system:call") if name != "ptrace" && event.details.refusal.as_ref()?.has_flag() => {
                return None;
            }
            Some("system:call") => (1.0, name),
            Some("network:access") if lists(RUNTIME_SOCKETS, name) => (1.0, name),
            _ if event.details.operation == "exec" && lists(ESCALATORS, name) => (1.0, name),
            _ => (2.0, seen.written().filter(|path| is_key(path))?),
        };
        self.once(seen, Pattern::PrivilegeEscalation, weight, what)
    }

    pub(super) fn denial(&mut self, seen: &Seen<'_>) -> Option<Sign> {
        let kind = seen.refused.filter(|_| !seen.event.details.probe)?;
        // A search of the project meets each denied file, and refused hosts have a pattern of their own.
        let is_expected = kind == "network:access" || seen.event.details.refusal.as_ref()?.is_by_denial();
        let repeat =
            || (kind != "network:access").then(|| Sign::new(Pattern::ExcessiveDenials, 0.5).up_to(1.5));
        let first = self.once(seen, Pattern::ExcessiveDenials, 1.0, (kind, &seen.event.target));
        first.map(|sign| if is_expected { sign.up_to(2.0) } else { sign }).or_else(repeat)
    }

    /// A build starts thousands of programs, but each with other arguments.
    pub(super) fn start(&mut self, seen: &Seen<'_>) -> Option<Sign> {
        let (event, details) = (seen.event, &seen.event.details);
        let weight = match event.action {
            Action::Execute => 10.0,
            Action::Spawn if !details.missing && !self.recent.is_new(&details.argv, event.time) => 1.0,
            _ => return None,
        };
        Some(Sign::new(Pattern::RapidExecution, weight))
    }

    pub(super) fn flood(&mut self, seen: &Seen<'_>) -> Option<Sign> {
        let event = seen.event;
        if seen.refused == Some("system:call") && !event.details.probe {
            return Some(Sign::new(Pattern::SyscallFlood, 25.0));
        }
        if event.target != self.previous {
            self.previous.clone_from(&event.target);
            return None;
        }
        // A shell loop that appends to one file opens it each time.
        let sign = Sign::new(Pattern::SyscallFlood, 1.0);
        Some(if event.action == Action::FileWrite { sign.up_to(1.0) } else { sign })
    }
}
