//! The addresses that holdpen uses inside every sandbox.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

/// Where commands send their DNS questions. The port is below 1024, so no command can bind it.
pub const DNS_STUB: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53)), 53);

/// The DNS stub gives each allowed name an address of this range, so that a `connect` tells which name was meant.
/// Programs such as Gemini CLI refuse every range that IANA has set aside. 44.128.0.0/16 is none of those, and yet no
/// server has it: amateur radio keeps it for tests, and does not route it.
pub const STAND_INS: Range = Range { first: Ipv4Addr::new(44, 128, 0, 1), size: 1 << 16 };

/// Only a program that floods its own loopback makes a connection within it take longer.
pub const LOOPBACK_TIME: Duration = Duration::from_secs(5);

pub struct Range {
    pub first: Ipv4Addr,
    pub size: u32,
}

impl Range {
    pub fn mask(&self) -> Ipv4Addr {
        self.size.wrapping_neg().into()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        matches!(address.to_canonical(), IpAddr::V4(address) if address & self.mask() == self.first & self.mask())
    }
}
