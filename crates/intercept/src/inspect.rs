//! Reads the name that a client asks a server for: in a TLS hello, and in each plain HTTP request.
//! Any other protocol passes as it is, and never waits for bytes that may not come.

use std::io;

use holdpen_model::policy::Host;
use holdpen_model::rules::Verdict;
use httparse::Status;
use rustls::server::Acceptor;

const LONGEST_HEAD: usize = 64 << 10;
const MOST_HEADERS: usize = 256;
const LONGEST_METHOD: usize = 24;

/// What is added to a plain HTTP request to send it through a proxy, since most refuse `CONNECT` to port 80.
pub struct Forwarding {
    pub origin: String,
    pub authorization: String,
}

type Check<'a> = &'a (dyn Fn(&Host) -> Result<(), Fault> + Sync);

#[derive(Debug)]
pub enum Fault {
    Name(Host, Verdict),
    Unreadable(&'static str),
    Broken(io::Error),
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::Broken(cause)
    }
}

const MALFORMED: Fault = Fault::Unreadable("its HTTP request is malformed");

enum State {
    /// At the start of the connection, or after a request.
    Start,
    /// In a TLS hello, with the number of its bytes that rustls has been given.
    Hello(Box<Acceptor>, usize),
    Head,
    /// So many bytes pass unread. In a chunked body, the next chunk follows.
    Body {
        left: u64,
        is_chunk: bool,
    },
    ChunkSize,
    Trailers,
    Opaque,
}

pub struct Inspector<'a> {
    check: Check<'a>,
    /// It gets each HTTP head.
    pub on_head: &'a (dyn Fn(&[u8]) + Sync),
    forwarding: Option<Forwarding>,
    state: State,
    /// The message so far.
    message: Vec<u8>,
    /// How much of it was forwarded before its protocol was known. Holding those bytes could stall a protocol
    /// in which the client waits for an answer.
    released: usize,
}

/// What to do with the message so far: keep it back, forward it while still reading it, or move on.
enum Step {
    Hold,
    Release,
    /// Forward this many bytes, and read the rest in the new state.
    Next(State, usize),
}

impl<'a> Inspector<'a> {
    pub fn new(check: Check<'a>, forwarding: Option<Forwarding>) -> Self {
        Self { check, on_head: &|_| {}, forwarding, state: State::Start, message: Vec::new(), released: 0 }
    }

    /// Whether it keeps bytes back until it has seen more.
    pub fn is_holding(&self) -> bool {
        self.message.len() > self.released
    }

    /// How many of the next bytes may be forwarded uninspected. Report them with [`Inspector::skip`].
    pub fn may_skip(&self) -> u64 {
        match self.state {
            State::Opaque => u64::MAX,
            State::Body { left, .. } => left,
            _ => 0,
        }
    }

    pub fn skip(&mut self, count: usize) {
        if let State::Body { left, .. } = &mut self.state {
            *left = left.saturating_sub(count as u64);
        }
    }

    /// For bytes that go on whatever it finds.
    pub fn watch(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        while !bytes.is_empty() {
            let skipped = self.may_skip().min(bytes.len() as u64) as usize;
            let read = if skipped == 0 { bytes.len().min(4096) } else { 0 };
            self.skip(skipped);
            self.take(&bytes[..read])?;
            bytes = &bytes[skipped + read..];
        }
        Ok(())
    }

    /// Takes what the client sent, and returns what may go on.
    pub fn take(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Fault> {
        let (mut message, mut start, mut out) = (std::mem::take(&mut self.message), 0, Vec::new());
        message.extend(bytes);
        while start < message.len() {
            let rest = &message[start..];
            match self.step(rest, &mut out)? {
                Step::Next(state, used) => {
                    out.extend(&rest[self.released.min(used)..used]);
                    (self.state, self.released, start) =
                        (state, self.released.saturating_sub(used), start + used);
                    continue;
                }
                _ if rest.len() > LONGEST_HEAD => {
                    return Err(Fault::Unreadable("its head is longer than 64 KiB"));
                }
                Step::Release => out.extend(&rest[std::mem::replace(&mut self.released, rest.len())..]),
                Step::Hold => {}
            }
            break;
        }
        self.message = message[start..].to_vec();
        Ok(out)
    }

    fn step(&mut self, message: &[u8], out: &mut Vec<u8>) -> Result<Step, Fault> {
        let line = || message.iter().position(|byte| *byte == b'\n').map(|end| &message[..=end]);
        Ok(match &mut self.state {
            State::Opaque => Step::Next(State::Opaque, message.len()),
            State::Start if self.forwarding.is_some() => Step::Next(State::Head, 0),
            State::Start => classify(message)?,
            State::Head => self.head(message, out)?,
            State::Body { left: 0, is_chunk } => {
                Step::Next(if *is_chunk { State::ChunkSize } else { State::Start }, 0)
            }
            State::Body { left, is_chunk } => {
                let used = (*left).min(message.len() as u64);
                Step::Next(State::Body { left: *left - used, is_chunk: *is_chunk }, used as usize)
            }
            State::ChunkSize => match httparse::parse_chunk_size(message).map_err(|_| MALFORMED)? {
                Status::Partial => Step::Hold,
                // Servers differ on whether a bare line feed ends an extension.
                Status::Complete((used, _)) if line().is_some_and(|line| line.len() != used) => {
                    return Err(MALFORMED);
                }
                Status::Complete((used, 0)) => Step::Next(State::Trailers, used),
                Status::Complete((used, size)) => {
                    Step::Next(State::Body { left: size.saturating_add(2), is_chunk: true }, used)
                }
            },
            State::Trailers => match line() {
                Some(line) if line.trim_ascii().is_empty() => Step::Next(State::Start, line.len()),
                Some(line) => Step::Next(State::Trailers, line.len()),
                None => Step::Hold,
            },
            State::Hello(acceptor, read) => loop {
                let malformed = || Fault::Unreadable("its TLS hello is malformed");
                match acceptor.accept().map_err(|_| malformed())? {
                    Some(accepted) => {
                        if let Some(name) = accepted.client_hello().server_name() {
                            (self.check)(&name.parse().map_err(|_| malformed())?)?;
                        }
                        break Step::Next(State::Opaque, 0);
                    }
                    None if *read == message.len() => break Step::Hold,
                    None => *read += acceptor.read_tls(&mut &message[*read..]).map_err(|_| malformed())?,
                }
            },
        })
    }

    fn head(&mut self, message: &[u8], out: &mut Vec<u8>) -> Result<Step, Fault> {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let Status::Complete(length) = request.parse(message).map_err(|_| MALFORMED)? else {
            return Ok(Step::Hold);
        };
        (self.on_head)(&message[..length]);
        let (method, target) = request.method.zip(request.path).ok_or(MALFORMED)?;
        let values = |name: &'static str| {
            let named = request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
            named.map(|header| str::from_utf8(header.value).unwrap_or("?").trim())
        };
        let is_path = target.starts_with('/') || target == "*";
        for name in values("host").chain((!is_path).then_some(target)).filter(|name| !name.is_empty()) {
            (self.check)(&Host::parse_address(name).map_err(|_| MALFORMED)?.0)?;
        }
        let lengths: Vec<&str> = values("content-length").collect();
        // If the server could see the body end elsewhere than we do, an unchecked request could hide in it.
        let body = match (&lengths[..], &values("transfer-encoding").collect::<Vec<_>>()[..]) {
            ([], []) => State::Start,
            ([length], []) => State::Body { left: length.parse().map_err(|_| MALFORMED)?, is_chunk: false },
            ([], [coding]) if coding.eq_ignore_ascii_case("chunked") && request.version == Some(1) => {
                State::ChunkSize
            }
            _ => return Err(MALFORMED),
        };
        if let Some(Forwarding { origin, authorization }) = &self.forwarding {
            let version = request
                .version
                .filter(|_| target.starts_with('/') && method != "CONNECT")
                .ok_or(MALFORMED)?;
            // The answer to a TRACE echoes the request, which would show the proxy's password to the sandbox.
            let authorization = if method.eq_ignore_ascii_case("TRACE") { "" } else { authorization };
            out.extend(format!("{method} {origin}{target} HTTP/1.{version}\r\n{authorization}").bytes());
            request.headers.iter().for_each(|header| {
                out.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat())
            });
            out.extend(b"\r\n");
            self.released = length;
        }
        Ok(Step::Next(body, length))
    }
}

/// Tells TLS and HTTP from other protocols.
fn classify(message: &[u8]) -> Result<Step, Fault> {
    let opaque = Step::Next(State::Opaque, 0);
    let method = message.iter().take_while(|byte| byte.is_ascii_alphabetic() || b"-_".contains(byte)).count();
    Ok(match message {
        [b'\r' | b'\n' | b' ' | b'\t', ..] => Step::Next(State::Start, 1),
        [0x14..=0x17, 3, 1..=4, ..] | [0x16, 3, _, _, _, 1, ..] => {
            Step::Next(State::Hello(Box::default(), 0), 0)
        }
        [0x14..=0x17] | [0x14..=0x17, 3] => Step::Release,
        [0x16, 3, ..] if message.len() < 6 => Step::Release,
        _ if method == 0 || method > LONGEST_METHOD => opaque,
        _ if method == message.len() => Step::Release,
        _ if !b" \t".contains(&message[method]) => opaque,
        _ => {
            let Some(end) = message.iter().position(|byte| *byte == b'\n') else { return Ok(Step::Release) };
            let line = message[..end].trim_ascii_end().to_ascii_uppercase();
            let words: Vec<&[u8]> =
                line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect();
            match words[..] {
                // HTTP/2 without TLS, as gRPC uses it. Its names are compressed.
                [b"PRI", b"*", b"HTTP/2.0"] => opaque,
                [_, .., version] if version.starts_with(b"HTTP/") => Step::Next(State::Head, 0),
                [b"GET", target] if target.starts_with(b"HTTP") && target.contains(&b'/') => {
                    return Err(MALFORMED);
                }
                _ => opaque,
            }
        }
    })
}

#[cfg(test)]
mod tests;
