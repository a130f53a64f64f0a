//! The addresses that allowed names have inside. A connection to one tells us the name.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use holdpen_confine::addresses::STAND_INS;
use holdpen_model::policy::HostName;

/// The first address is the loopback's own, and the last two are left out as a broadcast would be.
const CAPACITY: u32 = STAND_INS.size - 3;

#[derive(Default)]
pub struct StandIns {
    places: HashMap<HostName, u32>,
    names: HashMap<u32, HostName>,
    next: u32,
}

impl StandIns {
    /// Once all are taken, the oldest is given out again.
    pub fn address_of(&mut self, name: HostName) -> Ipv4Addr {
        let place = self.places.get(&name).copied().unwrap_or_else(|| {
            let place = self.next;
            self.next = (place + 1) % CAPACITY;
            self.names.insert(place, name.clone()).map(|oldest| self.places.remove(&oldest));
            self.places.insert(name, place);
            place
        });
        (STAND_INS.first.to_bits() + 1 + place).into()
    }

    pub fn name_at(&self, address: IpAddr) -> Option<HostName> {
        self.names.get(&place_of(address)?).cloned()
    }
}

fn place_of(address: IpAddr) -> Option<u32> {
    let IpAddr::V4(address) = address.to_canonical() else { return None };
    address.to_bits().checked_sub(STAND_INS.first.to_bits() + 1).filter(|place| *place < CAPACITY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_address_until_all_are_taken() {
        let (mut all, name) = (StandIns::default(), |text: &str| text.parse::<HostName>().unwrap());
        let first = all.address_of(name("a.test"));
        assert_ne!(all.address_of(name("b.test")), first);
        assert_eq!(all.name_at(first.to_ipv6_mapped().into()), Some(name("a.test")));
        all.next = 0;
        assert_eq!(all.address_of(name("c.test")), first);
        assert_ne!(all.address_of(name("a.test")), first);
    }
}
