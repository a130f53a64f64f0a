//! Judges and records the calls that name a socket address.

use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use holdpen_model::audit::{Action, Event};
use holdpen_model::rules::Operation;
use holdpen_model::text::encode;
use holdpen_sys::seccomp::Answer;
use rustix::fs::FileType;
use rustix::io::{Errno, Result};

use super::files::{Intent, Judgement};
use super::{SocketCall, Trap};

const LONGEST_ADDRESS: usize = 128;
const MOST_OWN_SOCKETS: usize = 65_536;

pub(super) enum Address<'a> {
    Internet(SocketAddr),
    Path(&'a OsStr),
    Abstract(&'a OsStr),
    /// Of another family, or too short. Nothing outside can be reached by it.
    Other,
}

impl<'a> Address<'a> {
    fn parse(bytes: &'a [u8]) -> Self {
        let Some((family, rest)) = bytes.split_first_chunk() else { return Self::Other };
        let port = rest.first_chunk().map_or(0, |port| u16::from_be_bytes(*port));
        let internet =
            |ip: Option<IpAddr>| ip.map_or(Self::Other, |ip| Self::Internet(SocketAddr::new(ip, port)));
        match (i32::from(u16::from_ne_bytes(*family)), rest) {
            (libc::AF_INET, _) => {
                internet(rest.get(2..).and_then(<[u8]>::first_chunk::<4>).map(|ip| (*ip).into()))
            }
            (libc::AF_INET6, _) => {
                internet(rest.get(6..).and_then(<[u8]>::first_chunk::<16>).map(|ip| (*ip).into()))
            }
            (libc::AF_UNIX, [0, name @ ..]) => Self::Abstract(OsStr::from_bytes(name)),
            (libc::AF_UNIX, [_, ..]) => {
                Self::Path(OsStr::from_bytes(rest.split(|byte| *byte == 0).next().unwrap_or(rest)))
            }
            _ => Self::Other,
        }
    }
}

impl Trap<'_> {
    pub(super) fn socket_call(&self, call: SocketCall) -> Result<Answer> {
        let (pointer, length) = match call {
            SocketCall::Connect | SocketCall::Bind => (self.argument(1), self.argument(2)),
            SocketCall::SendTo => (self.argument(4), self.argument(5)),
            SocketCall::SendMessage => match self.caller.word(self.argument(1))? {
                0 => return Ok(Answer::Proceed),
                name => (
                    name,
                    (self.caller.word(self.argument(1).wrapping_add(8))? as u32 as u64)
                        .min(LONGEST_ADDRESS as u64),
                ),
            },
        };
        let operation = if call == SocketCall::Connect { "connect" } else { "send" };
        let mut buffer = [0; LONGEST_ADDRESS];
        let bytes = buffer.get_mut(..length as u32 as usize).ok_or(Errno::INVAL)?;
        self.caller.bytes(pointer, bytes)?;
        let is_exposed = self.watch.deputy.is_some();
        match (call, Address::parse(bytes)) {
            (SocketCall::Bind, Address::Path(name)) => self.bind_path(name),
            (SocketCall::Bind, address) if is_exposed => self.bind_for_caller(&address),
            (SocketCall::Connect, Address::Other) if is_exposed => self.connect_to_nothing(bytes),
            (SocketCall::Bind, _) | (_, Address::Other) => Ok(Answer::Proceed),
            (_, Address::Path(name)) => self.reach_path(name, operation),
            (_, Address::Abstract(name)) => {
                let event =
                    Event::new(Action::Connect, format!("@{}", encode(name)), self.details(operation));
                match self.record(event, Answer::Proceed) {
                    Answer::Proceed if is_exposed && call == SocketCall::Connect => {
                        self.connect_abstract(name)
                    }
                    answer => Ok(answer),
                }
            }
            (_, Address::Internet(address)) => self.reach_internet(address, operation),
        }
    }

    fn bind_path(&self, name: &OsStr) -> Result<Answer> {
        let Some(socket) = self.view.locate(self.caller, libc::AT_FDCWD, name, false)? else {
            return Ok(Answer::Proceed);
        };
        if self.rules.files.zone(socket.real()).is_granted() && !self.view.exists(&socket) {
            self.claim(socket.real());
        }
        Ok(self.conclude(&socket, self.judge(&socket, Intent::Make), Action::FileWrite, self.details("bind")))
    }

    fn reach_path(&self, name: &OsStr, call: &'static str) -> Result<Answer> {
        let Some(socket) = self.view.locate(self.caller, libc::AT_FDCWD, name, true)? else {
            return Err(Errno::NOENT);
        };
        let path = socket.real();
        let operation = Operation::HostSocket { path };
        let verdict = self.rules.decide(operation);
        let handle = self.view.open(path, false).ok().filter(|_| self.survey.shows(path));
        let mode =
            handle.as_ref().and_then(|handle| rustix::fs::fstat(handle).ok()).map(|facts| facts.st_mode);
        let (inside, shows_host) =
            (mode.map(FileType::from_raw_mode), self.rules.files.zone(path).shows_host());
        let may_be_own =
            mode.is_some_and(|mode| self.watch.deputy.is_none() || mode & super::deputy::OWN_SOCKET != 0);
        let is_own = may_be_own && (!shows_host || self.watch.shared.own_sockets.lock().contains(path));
        let on_host = || {
            rustix::fs::stat(path).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Socket)
        };
        let judgement = match inside {
            _ if verdict.allowed || is_own => Judgement::Allowed,
            _ if !on_host() => Judgement::Missing,
            // C libraries ask these services first, and do without them.
            None => {
                let is_probe =
                    ["/run/nscd", "/run/systemd", "/dev/log"].iter().any(|known| path.starts_with(known));
                Judgement::Refused { refusal: verdict.refusal(operation), is_probe, answer: Answer::Proceed }
            }
            Some(kind) => {
                if kind == FileType::Socket
                    && !self.survey.landlock_refuses_sockets
                    && self.watch.deputy.is_none()
                {
                    self.watch.upheld.lock().insert("host sockets".into());
                }
                Judgement::Refused {
                    refusal: verdict.refusal(operation),
                    is_probe: false,
                    answer: Answer::Fail(Errno::ACCESS),
                }
            }
        };
        let is_allowed = matches!(judgement, Judgement::Allowed);
        match self.conclude(&socket, judgement, Action::Connect, self.details(call)) {
            Answer::Proceed if self.watch.deputy.is_some() && call == "connect" => match handle {
                Some(handle) if is_allowed => self.connect_path(handle),
                Some(_) => Err(Errno::CONNREFUSED),
                None => Err(Errno::NOENT),
            },
            answer => Ok(answer),
        }
    }

    /// Servers often bind under one name and then move the socket into place.
    pub(super) fn follow_own_socket(&self, from: &Path, to: &Path) {
        let mut own = self.watch.shared.own_sockets.lock();
        if !own.contains(from) {
            // Otherwise a host's socket could take a name that one of the command's once had.
            own.retain(|socket| !socket.starts_with(to));
        } else if self.view.kind(to).is_none() {
            drop(own);
            self.claim(to);
        }
    }

    fn claim(&self, socket: &Path) {
        let mut own = self.watch.shared.own_sockets.lock();
        if own.len() >= MOST_OWN_SOCKETS {
            own.clear();
        }
        own.insert(socket.to_owned());
    }
}
