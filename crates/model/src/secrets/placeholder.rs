//! What a command holds in a secret's place. It has the secret's length and its kind's prefix, so that tools accept it.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The longer ones first. Any other may be a short word and a dash.
const PREFIXES: &str = "sk-ant-api03- sk-ant-oat01- sk-ant-ort01- sk-ant-admin01- sk-ant- sk-proj- sk-svcacct- sk-or-v1- \
    github_pat_ sk_live_ sk_test_ rk_live_ rk_test_ dckr_pat_ AIza AKIA cio ya29. SG.";
const ALPHABET: &[u8; 62] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
/// A prefix is kept only where this much of the secret follows it.
const SHORTEST_REST: usize = 20;
const MARK_LENGTH: usize = 12;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placeholder {
    pub text: String,
    /// The start of its made-up part. It stays the same when the secret is rotated.
    mark: String,
}

impl Placeholder {
    /// Tells a person, and `grep`, what they are looking at.
    pub const WORD: &str = "holdpen";

    /// The made-up part comes from the name alone. So it tells nothing, and one that a tool has saved stays good.
    pub fn of(name: &str, value: &str) -> Self {
        let (kept, rest) = value.split_at(public_length(value));
        let mut noise = (0u32..)
            .flat_map(|block| Sha256::new().chain_update(block.to_be_bytes()).chain_update(name).finalize());
        let mut pick =
            |among: u8| char::from(ALPHABET[usize::from(noise.next().unwrap_or_default() % among)]);
        let made: String =
            match rest.len() >= 32 && rest.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f' | b'-')) {
                true if rest.matches('-').count() <= 4 => {
                    rest.chars().map(|c| if c == '-' { c } else { pick(16) }).collect()
                }
                _ => Self::WORD
                    .chars()
                    .chain(std::iter::repeat_with(|| pick(62)))
                    .take(rest.len().max(MARK_LENGTH))
                    .collect(),
            };
        Self { mark: made[..MARK_LENGTH].into(), text: format!("{kept}{made}") }
    }

    /// In any letter case, since a host name has none.
    pub fn is_in(&self, text: &str) -> bool {
        text.as_bytes().windows(MARK_LENGTH).any(|window| window.eq_ignore_ascii_case(self.mark.as_bytes()))
    }

    /// What stands before and after it. One from before a rotation, such as a JWT with older claims, is found too.
    pub fn around<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str)> {
        let is_of_a_token = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let (before, after) = text.split_once(&self.mark)?;
        Some((before.trim_end_matches(is_of_a_token), after.trim_start_matches(is_of_a_token)))
    }
}

/// Whether it starts as the keys of a well-known service do.
pub(super) fn looks_like_a_key(text: &str) -> bool {
    public_length(text) > 0 && text.bytes().any(|b| b.is_ascii_digit())
}

/// How much of its start is no secret. Programs read a JWT's claims, which are worth nothing without its signature.
fn public_length(value: &str) -> usize {
    let is_jwt = value.starts_with("eyJ")
        && value.matches('.').count() == 2
        && value.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    if let Some(dot) = value.rfind('.').filter(|dot| is_jwt && dot + 1 < value.len()) {
        return dot + 1;
    }
    let letters = value.bytes().take_while(u8::is_ascii_lowercase).count();
    let word =
        ((2..=6).contains(&letters) && value[letters..].starts_with(['-', '_'])).then_some(letters + 1);
    let known = PREFIXES.split_whitespace().find(|prefix| value.starts_with(prefix)).map(str::len);
    known.or(word).filter(|length| value.len() >= length + SHORTEST_REST).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::Placeholder;

    #[test]
    fn it_has_the_shape_and_none_of_the_secret() {
        let of = |value: &str| Placeholder::of("KEY", value).text;
        for (start, length) in [("sk-ant-api03-", 95), ("ghp_", 36), ("eyJh.eyJz.", 43), ("", 12)] {
            let [one, other] = ["Q", "Z"].map(|letter| of(&format!("{start}{}", letter.repeat(length))));
            assert!(
                one == other
                    && one.len() == start.len() + length
                    && one.starts_with(&format!("{start}holdpen"))
            );
        }
        let id = of("550e8400-e29b-41d4-a716-446655440000");
        assert!(id.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && !id.contains("550e"));
        assert!(of("pass-word").starts_with("holdpen") && of("KEY") != Placeholder::of("OTHER", "KEY").text);
    }
}
