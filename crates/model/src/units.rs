//! Sizes, durations and counts as people write them.

use crate::{Error, Result};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// The largest whole number that every JSON reader keeps exact.
const LARGEST: f64 = ((1u64 << 53) - 1) as f64;

/// What a number measures, and so which suffixes it may carry.
#[derive(Clone, Copy, Debug)]
pub enum Unit {
    /// Bytes. A bare number counts this many.
    Size(u64),
    Milliseconds,
    Count,
}

impl Unit {
    pub fn parse(self, text: &str) -> Result<u64> {
        let trimmed = text.trim();
        let digits = trimmed.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(trimmed.len());
        let (number, suffix) = trimmed.split_at(digits);
        let scale = self.scale(&suffix.trim().to_ascii_lowercase());
        let value = number.parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale as f64);
        let fault = match value {
            Some(value) if value > LARGEST => "is too large".to_owned(),
            Some(value) if value < 1.0 => "is too small".to_owned(),
            Some(value) if value.fract() == 0.0 || !matches!(self, Self::Count) => return Ok(value as u64),
            _ => format!("is not a {}", self.noun()),
        };
        Err(Error::invalid(format!("`{text}` {fault}; write {}", self.forms())))
    }

    /// As [`Unit::parse`], where `none` lifts the limit.
    pub fn parse_limit(self, text: &str) -> Result<Option<u64>> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(None);
        }
        let lifted = |error: Error| Error::invalid(format!("{error}, or `none` for no limit"));
        self.parse(text).map(Some).map_err(lifted)
    }

    pub fn format(self, value: u64) -> String {
        let steps: &[(u64, &str)] = match self {
            Self::Size(_) => &[(GIB << 10, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"), (1, "B")],
            Self::Milliseconds => &[(3_600_000, "h"), (60_000, "min"), (1000, "s"), (1, "ms")],
            Self::Count => return value.to_string(),
        };
        let (scale, name) = steps.iter().find(|(scale, _)| value.max(1) >= *scale).unwrap_or(&(1, ""));
        format!("{} {name}", (value as f64 / *scale as f64 * 10.0).round() / 10.0)
    }

    fn scale(self, suffix: &str) -> Option<u64> {
        Some(match (self, suffix) {
            (Self::Size(bare), "") => bare,
            (Self::Size(_), "b") | (Self::Count, "") | (Self::Milliseconds, "" | "ms") => 1,
            (Self::Size(_), "k" | "kb" | "ki" | "kib") => KIB,
            (Self::Size(_), "m" | "mb" | "mi" | "mib") => MIB,
            (Self::Size(_), "g" | "gb" | "gi" | "gib") => GIB,
            (Self::Size(_), "t" | "tb" | "ti" | "tib") => GIB << 10,
            (Self::Milliseconds, "s" | "sec") => 1000,
            (Self::Milliseconds, "m" | "min") => 60_000,
            (Self::Milliseconds, "h") => 3_600_000,
            (Self::Milliseconds, "d") => 86_400_000,
            _ => return None,
        })
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Size(_) => "size",
            Self::Milliseconds => "duration",
            Self::Count => "whole number",
        }
    }

    fn forms(self) -> &'static str {
        match self {
            Self::Size(MIB) => "a size above zero such as 512M, 2g or 1.5GiB (a bare number is MiB)",
            Self::Size(KIB) => "a size above zero such as 500k or 2M (a bare number is KiB)",
            Self::Size(_) => "a size above zero such as 512M, 2g or 1.5GiB (a bare number is bytes)",
            Self::Milliseconds => "a duration above zero such as 500ms, 30s, 5m or 2h (a bare number is ms)",
            Self::Count => "a whole number above zero",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary() {
        for (text, bytes) in [("2g", 2 * GIB), ("512M", 512 * MIB), ("1.5GiB", 3 * GIB / 2), ("3", 3 * MIB)] {
            assert_eq!(Unit::Size(MIB).parse(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn a_bare_duration_is_milliseconds() {
        assert_eq!(Unit::Milliseconds.parse("250"), Ok(250));
        assert_eq!(Unit::Milliseconds.parse("5m"), Ok(300_000));
    }

    #[test]
    fn bad_sizes_show_the_accepted_forms() {
        for text in ["0", "-1", "", "2x", "1e3", "1,5g", "99999999999t", "NaN", "1.2.3"] {
            let message = Unit::Size(1).parse_limit(text).unwrap_err().message;
            assert!(message.contains("512M") && message.contains("none"), "{text}: {message}");
        }
    }
}
