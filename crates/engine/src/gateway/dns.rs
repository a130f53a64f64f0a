//! Answers one DNS question. None ever leaves the machine.

use std::net::Ipv4Addr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

/// A longer one is cut, and so is malformed.
pub const LONGEST_PACKET: usize = 1232;
const SECONDS_TO_LIVE: u32 = 5;

/// An allowed name has one IPv4 address and no other record, whatever it has outside.
pub fn answer(packet: &[u8], look_up: impl FnOnce(&str) -> Option<Ipv4Addr>) -> Option<Vec<u8>> {
    let ([high, low, flags], _) = packet.split_first_chunk().map(|(start, rest)| (*start, rest))?;
    // Answering an answer could go on for ever.
    if flags & 0x80 != 0 {
        return None;
    }
    let mut reply = Packet::new_reply(u16::from_be_bytes([high, low]));
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions = Packet::parse(packet).map(|query| query.questions).unwrap_or_default();
    let [question] = &reply.questions[..] else {
        reply.questions.clear();
        *reply.rcode_mut() = RCODE::FormatError;
        return reply.build_bytes_vec().ok();
    };
    let labels: Vec<_> = question.qname.as_bytes().map(String::from_utf8_lossy).collect();
    match look_up(&labels.join(".")) {
        Some(address) if question.qtype == QTYPE::TYPE(TYPE::A) => {
            let data = RData::A(address.into());
            reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, SECONDS_TO_LIVE, data));
        }
        Some(_) => {}
        None => *reply.rcode_mut() = RCODE::NameError,
    }
    reply.build_bytes_vec_compressed().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const QUESTION: &[u8] = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x01a\x04test\0\0\x01\0\x01";

    #[test]
    fn an_allowed_name_gets_its_address_and_another_does_not_exist() {
        let allowed =
            answer(QUESTION, |name| (name == "a.test").then_some(Ipv4Addr::new(1, 2, 3, 4))).unwrap();
        assert!(allowed.starts_with(b"\x12\x34\x81\x80") && allowed.ends_with(&[1, 2, 3, 4]));
        assert!(answer(QUESTION, |_| None).unwrap().starts_with(b"\x12\x34\x81\x83"));
    }

    proptest! {
        #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_damaged_packet_gets_a_short_reply_or_none(
            damage in prop::collection::vec((0..QUESTION.len(), any::<u8>()), 0..4),
            tail in prop::collection::vec(any::<u8>(), 0..40),
            cut in 0..70usize,
        ) {
            let mut packet = [QUESTION, &tail].concat();
            damage.into_iter().for_each(|(place, byte)| packet[place] = byte);
            packet.truncate(cut);
            if let Some(reply) = answer(&packet, |_| Some(Ipv4Addr::LOCALHOST)) {
                prop_assert!(reply.len() <= 512 && reply[..2] == packet[..2]);
                prop_assert!(answer(&reply, |_| None).is_none());
            }
        }
    }
}
