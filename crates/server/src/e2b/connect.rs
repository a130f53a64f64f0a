//! Streams of the Connect protocol, in JSON. Each message follows a byte of flags, and its length in four bytes.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::exchange::{Exchange, Failure, Outcome, check_length, parse};

pub const STREAM: &str = "application/connect+json";
const END_OF_STREAM: u8 = 2;
/// Node's `fetch` gives up on a body that is silent for five minutes.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Incoming(Vec<u8>);

impl Incoming {
    pub fn next<T: DeserializeOwned>(&mut self, exchange: &mut Exchange) -> Outcome<Option<T>> {
        loop {
            if let Some((&[_, a, b, c, d], rest)) = self.0.split_first_chunk() {
                let length = u32::from_be_bytes([a, b, c, d]) as usize;
                check_length(length)?;
                if let Some(message) = rest.get(..length).map(parse) {
                    self.0.drain(..5 + length);
                    return message.map(Some);
                }
            }
            match exchange.next_piece()? {
                Some(piece) => self.0.extend(piece),
                None if self.0.is_empty() => return Ok(None),
                None => return Err(Failure::invalid("the stream ends within a message")),
            }
        }
    }
}

pub fn first<T: DeserializeOwned>(exchange: &mut Exchange) -> Outcome<T> {
    Incoming::default().next(exchange)?.ok_or_else(|| Failure::invalid("the stream has no message"))
}

fn frame(exchange: &mut Exchange, flags: u8, message: &Value) -> Outcome {
    let text = message.to_string();
    exchange.send(STREAM, [&[flags][..], &(text.len() as u32).to_be_bytes(), text.as_bytes()].concat())
}

pub fn send(exchange: &mut Exchange, message: &Value) -> Outcome {
    frame(exchange, 0, message)
}

pub fn end(exchange: &mut Exchange, failure: Option<Failure>) -> Outcome {
    let error = |Failure { code, message, .. }| json!({ "error": { "code": code, "message": message } });
    frame(exchange, END_OF_STREAM, &failure.map_or(json!({}), error))
}

pub fn keep_alive(exchange: &mut Exchange, last: &mut Instant, message: &Value) -> Outcome {
    if last.elapsed() < LONGEST_SILENCE {
        return Ok(());
    }
    *last = Instant::now();
    send(exchange, message)
}
