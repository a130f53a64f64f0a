//! The inner side of the gateway: it answers look-ups, and takes over connections that are bound outside.
//! The supervisor decides, dials and relays.

pub mod dns;
mod held;
mod inner;
mod names;
mod stand_ins;

pub use held::hold;
pub use inner::Gateway;
