//! The DNS stub. It answers an allowed name with a stand-in address, and remembers which name that is.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::sync::{Arc, Weak};

use holdpen_model::OrLog;
use holdpen_model::audit::Details;
use holdpen_model::link::{EventSink, Upstream};
use parking_lot::Mutex;

use super::dns;
use super::stand_ins::StandIns;

type Asker = (Weak<dyn EventSink>, Details);

#[derive(Default)]
pub struct Names {
    pub stand_ins: Mutex<StandIns>,
    /// Which command sends questions from each port. Port 0 holds the latest.
    pub askers: Mutex<HashMap<u16, Asker>>,
}

impl Names {
    pub fn answer(&self, packet: &[u8], sink: &dyn EventSink, details: Details) -> Option<Vec<u8>> {
        let look_up =
            |name: &str| sink.look_up(name, details).map(|name| self.stand_ins.lock().address_of(name));
        dns::answer(&packet[..packet.len().min(dns::LONGEST_PACKET)], look_up)
    }

    pub fn serve(&self, stub: &UdpSocket) {
        let mut packet = [0; dns::LONGEST_PACKET];
        loop {
            let Ok((length, from)) = stub.recv_from(&mut packet) else { continue };
            let look_up = |name: &str| {
                let asker = {
                    let askers = self.askers.lock();
                    askers.get(&from.port()).or(askers.get(&0)).cloned()
                };
                let (sink, details) = asker?;
                sink.upgrade()?.look_up(name, details).map(|name| self.stand_ins.lock().address_of(name))
            };
            if let Some(reply) = dns::answer(&packet[..length], look_up) {
                stub.send_to(&reply, from).or_log("answer a look-up");
            }
        }
    }
}

/// Answers the questions of one TCP connection, as if that led outside.
pub struct NameService {
    pub names: Arc<Names>,
    pub sink: Arc<dyn EventSink>,
    pub details: Details,
}

impl Upstream for NameService {
    fn dial(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn relay(&mut self, mut inner: TcpStream) {
        inner.set_nodelay(true).or_log("set TCP_NODELAY");
        let mut answer_one = || {
            let mut length = [0; 2];
            inner.read_exact(&mut length).ok()?;
            let mut packet = vec![0; u16::from_be_bytes(length).into()];
            inner.read_exact(&mut packet).ok()?;
            let reply = self.names.answer(&packet, &*self.sink, self.details.clone())?;
            inner.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).ok()
        };
        while answer_one().is_some() {}
    }
}
