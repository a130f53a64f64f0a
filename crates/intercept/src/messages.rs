//! What the interceptor and the supervisor say to each other. On each connection's own socket, a message is a line of JSON.

use holdpen_model::secrets::{Head, Swapped};
use serde::{Deserialize, Serialize};

/// A head or a token endpoint's body takes 64 KiB, and up to six times that as JSON.
pub const LONGEST_LINE: u64 = 1 << 20;

/// It comes with three sockets: to the command, towards the server, and for the connection's messages.
#[derive(Serialize, Deserialize)]
pub(crate) struct Opening {
    /// In PEM. `None` if they are those of the last opening.
    pub roots: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// With the name in the TLS hello. The answer is an `Option<Identity>`.
    Certificate(Option<String>),
    /// The answer is a [`Ruling`].
    Request {
        number: u64,
        head: Head,
        /// Why its bytes cannot be read in only one way.
        flaw: Option<String>,
    },
    /// These two follow [`Ruling::Refresh`]. The answers are a `Result` of a `TokenRequest` and of a `String`, or else of a [`Refused`].
    TokenRequest(String),
    TokenReply {
        status: u16,
        body: String,
    },
    /// These two have no answer.
    Ended {
        number: u64,
        status: Option<u16>,
        cookies: Vec<String>,
    },
    Trouble(Trouble),
}

#[derive(Serialize, Deserialize)]
pub enum Trouble {
    /// It is not HTTP, or is malformed.
    Unreadable(String),
    /// The client has broken off the handshake.
    Distrusted,
    /// The client has left after the handshake without a request, as one does that pins certificates.
    Unused,
    /// TLS to the server has failed.
    Unverified(String),
}

#[derive(Serialize, Deserialize)]
pub struct Identity {
    /// What the server must prove to be.
    pub name: String,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub enum Ruling {
    Send(Swapped),
    Refuse(Refused),
    /// It is for a hidden login's token endpoint.
    Refresh(Swapped),
}

#[derive(Serialize, Deserialize)]
pub struct Refused {
    pub status: u16,
    pub text: String,
}
