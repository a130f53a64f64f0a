//! The TCP sockets that listen on this machine.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::proc_text::{ip, listener};

const DIAGNOSE_BY_FAMILY: u16 = 20;
const LISTENING: u32 = 10;
const HEADER: usize = 16;

pub struct Listening {
    pub address: SocketAddr,
    pub inode: u64,
}

/// The table in `/proc` takes milliseconds, so it is only for a kernel without sock_diag(7).
pub fn all() -> Vec<Listening> {
    let families = [(libc::AF_INET, "/proc/net/tcp"), (libc::AF_INET6, "/proc/net/tcp6")];
    families
        .into_iter()
        .flat_map(|(family, table)| ask(family as u8).unwrap_or_else(|| read(table)))
        .collect()
}

fn ask(family: u8) -> Option<Vec<Listening>> {
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )
    .ok()?;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let header =
        [&72u32.to_ne_bytes()[..], &DIAGNOSE_BY_FAMILY.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]].concat();
    let request =
        [&header[..], &[family, libc::IPPROTO_TCP as u8, 0, 0], &(1u32 << LISTENING).to_ne_bytes(), &[0; 48]]
            .concat();
    net::send(&socket, &request, SendFlags::empty()).ok()?;
    let (mut found, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let (length, _) = net::recv(&socket, &mut buffer, RecvFlags::empty()).ok()?;
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let (message, next) = rest
                .split_at_checked((u32::from_ne_bytes(*rest.first_chunk()?) as usize).next_multiple_of(4))?;
            let body = message.get(HEADER..)?;
            match u16::from_ne_bytes(*message[4..].first_chunk()?) {
                DIAGNOSE_BY_FAMILY => found.push(Listening {
                    address: SocketAddr::new(
                        ip(body.get(8..if family == libc::AF_INET as u8 { 12 } else { 24 })?)?,
                        u16::from_be_bytes(*body[4..].first_chunk()?),
                    ),
                    inode: u32::from_ne_bytes(*body.get(68..)?.first_chunk()?).into(),
                }),
                // The last message holds an error's number.
                last => {
                    return (i32::from(last) == libc::NLMSG_DONE && body.starts_with(&[0; 4]))
                        .then_some(found);
                }
            }
            rest = next;
        }
    }
}

/// Linux lists the listening sockets first.
fn read(table: &str) -> Vec<Listening> {
    let lines = File::open(table).into_iter().flat_map(|table| BufReader::new(table).lines().skip(1));
    lines
        .map_while(|line| listener(&line.ok()?))
        .map(|(address, inode)| Listening { address, inode })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_a_listener_by_its_address_and_inode() {
        let listener = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
        let own = (listener.local_addr().unwrap(), rustix::fs::fstat(&listener).unwrap().st_ino);
        for found in [all(), read("/proc/net/tcp")] {
            assert!(found.iter().any(|server| (server.address, server.inode) == own));
        }
    }
}
