//! A `struct sockaddr` that a call names.

use std::ffi::{OsStr, OsString};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;

use rustix::io::Result;

use crate::view::Located;

pub enum Address {
    Internet(SocketAddr),
    Path(Located),
    Abstract(OsString),
    /// Of another family, or too short to have one. Nothing outside the sandbox can be reached by it.
    Other {
        family: Option<i32>,
    },
}

impl Address {
    pub(crate) fn parse(bytes: &[u8], locate: impl FnOnce(&OsStr) -> Result<Located>) -> Result<Self> {
        let Some((family, rest)) = bytes.split_first_chunk() else { return Ok(Self::Other { family: None }) };
        let family = i32::from(u16::from_ne_bytes(*family));
        let port = rest.first_chunk().map_or(0, |port| u16::from_be_bytes(*port));
        let ip: Option<IpAddr> = match (family, rest) {
            (libc::AF_INET, _) => rest.get(2..).and_then(<[u8]>::first_chunk::<4>).map(|ip| (*ip).into()),
            (libc::AF_INET6, _) => rest.get(6..).and_then(<[u8]>::first_chunk::<16>).map(|ip| (*ip).into()),
            (libc::AF_UNIX, [0, name @ ..]) => return Ok(Self::Abstract(OsStr::from_bytes(name).into())),
            (libc::AF_UNIX, [_, ..]) => {
                return locate(OsStr::from_bytes(rest.split(|byte| *byte == 0).next().unwrap_or(rest)))
                    .map(Self::Path);
            }
            _ => None,
        };
        Ok(ip.map_or(Self::Other { family: Some(family) }, |ip| Self::Internet(SocketAddr::new(ip, port))))
    }
}
