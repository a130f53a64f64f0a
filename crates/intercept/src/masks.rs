//! Puts placeholders back where a response echoes a secret.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Bytes, Frame, Incoming, SizeHint};
use hyper::header::{CONTENT_LENGTH, HeaderValue};
use memchr::memmem;

use crate::upstream::Body;

/// A shorter one would stand in too many dates and sizes.
const SHORTEST_IN_A_HEADER: usize = 5;
/// A piece that ends with so much of a secret's own part waits for the next. With less it may be chance, and to wait would
/// stall a conversation.
const SURE: usize = 6;

pub fn hide_in_headers(headers: &mut HeaderMap, masks: &[(String, String)]) {
    for (_, value) in headers.iter_mut().filter(|(name, _)| **name != CONTENT_LENGTH) {
        for (real, shown) in masks.iter().filter(|(real, _)| real.len() >= SHORTEST_IN_A_HEADER) {
            if memmem::find(value.as_bytes(), real.as_bytes()).is_some() {
                let text = String::from_utf8_lossy(value.as_bytes()).replace(real, shown);
                *value = HeaderValue::from_bytes(text.as_bytes()).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }
}

pub fn hide_in_body(body: Incoming, masks: Vec<(String, String)>) -> Body {
    match masks.is_empty() {
        true => body.boxed_unsync(),
        false => Masked { mask: BodyMask::new(&masks), body, masks, trailers: None }.boxed_unsync(),
    }
}

/// For a body that comes in pieces. Its length must stay, so it hides only the secrets that are as long as their placeholders.
pub struct BodyMask {
    masks: Vec<(memmem::Finder<'static>, Vec<u8>)>,
    /// The end of what has come, as it came.
    end: Vec<u8>,
    /// Its last bytes, which have not gone on.
    held: Vec<u8>,
}

impl BodyMask {
    pub fn new(masks: &[(String, String)]) -> Self {
        let fitting = masks.iter().filter(|(real, shown)| real.len() == shown.len() && !real.is_empty());
        let masks =
            fitting.map(|(real, shown)| (memmem::Finder::new(real).into_owned(), shown.clone().into()));
        Self { masks: masks.collect(), end: Vec::new(), held: Vec::new() }
    }

    /// Returns what may go on.
    pub fn take(&mut self, piece: Bytes) -> Bytes {
        let longest = self.masks.iter().map(|(_, shown)| shown.len()).max().unwrap_or(0);
        let seam = [&self.end, &piece[..piece.len().min(longest)]].concat();
        let (gone, before) = (self.end.len() - self.held.len(), self.end.len());
        let mut changed = (!self.held.is_empty()).then(|| [&self.held, &piece[..]].concat());
        for (real, shown) in &self.masks {
            let across =
                real.find_iter(&seam).filter(|start| *start < before && start + shown.len() > before);
            for start in across.chain(real.find_iter(&piece).map(|start| before + start)) {
                let (text, lost) =
                    (changed.get_or_insert_with(|| piece.to_vec()), gone.saturating_sub(start));
                text[start + lost - gone..][..shown.len() - lost].copy_from_slice(&shown[lost..]);
            }
        }
        self.end.extend(&piece[piece.len().saturating_sub(longest)..]);
        self.end.drain(..self.end.len().saturating_sub(longest));
        let mut out = changed.map_or(piece, Bytes::from);
        let begun =
            self.masks.iter().filter_map(|(real, shown)| begun(real.needle(), shown, &self.end)).max();
        self.held = out.split_off(out.len().saturating_sub(begun.unwrap_or(0))).into();
        out
    }

    pub fn finish(&mut self) -> Bytes {
        std::mem::take(&mut self.held).into()
    }
}

/// How much of the secret the text ends with, if that is surely no chance.
fn begun(real: &[u8], shown: &[u8], text: &[u8]) -> Option<usize> {
    let public = real.iter().zip(shown).take_while(|(one, other)| one == other).count();
    let last = text.last()?;
    (public + SURE..real.len())
        .rev()
        .find(|length| real[length - 1] == *last && text.ends_with(&real[..*length]))
}

struct Masked {
    body: Incoming,
    mask: BodyMask,
    masks: Vec<(String, String)>,
    /// They wait for the bytes that were held.
    trailers: Option<HeaderMap>,
}

impl hyper::body::Body for Masked {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        while self.trailers.is_none() {
            let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)).transpose()? else {
                break;
            };
            match frame.into_data() {
                Ok(piece) => match self.mask.take(piece) {
                    piece if piece.is_empty() => {}
                    piece => return Poll::Ready(Some(Ok(Frame::data(piece)))),
                },
                Err(frame) => self.trailers = frame.into_trailers().ok(),
            }
        }
        let rest = self.mask.finish();
        if !rest.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(rest))));
        }
        let mut trailers = self.trailers.take();
        trailers.iter_mut().for_each(|trailers| hide_in_headers(trailers, &self.masks));
        Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && self.mask.held.is_empty() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let left = self.body.size_hint().exact();
        left.map_or_else(SizeHint::new, |left| SizeHint::with_exact(left + self.mask.held.len() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_split_shows_more_than_a_secrets_first_few_bytes() {
        let (real, shown) = ("sk-RealRealRealReal01", "sk-holdpenAbcdefghijk");
        let text = format!("s sk-Real {real}{real} sk-RealRealRea");
        for size in 1..=text.len() {
            let mut mask = BodyMask::new(&[(real.into(), shown.into())]);
            let mut out: Vec<u8> =
                text.as_bytes().chunks(size).flat_map(|piece| mask.take(piece.to_vec().into())).collect();
            out.extend(mask.finish());
            let out = String::from_utf8(out).unwrap();
            assert!(
                out.len() == text.len() && out.starts_with("s sk-Real ") && out.ends_with(" sk-RealRealRea"),
                "{out}"
            );
            assert_eq!(out.matches(&shown[3 + SURE..]).count(), 2, "{out}");
        }
    }
}
