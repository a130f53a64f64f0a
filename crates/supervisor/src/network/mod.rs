//! The host's side of a sandbox's network. The engine hands over each look-up and connection. This side
//! decides on it, dials from the host, relays the bytes and counts them.

mod connection;
mod dial;
mod egress;
mod gateway;
mod intercepted;
mod login;
mod open;
mod proxy;
mod publish;
mod relay;
mod rulings;
mod tcp;

pub use egress::Egress;
pub use gateway::Gateway;
pub use proxy::Proxy;
pub use publish::{Published, reserve_ports};
