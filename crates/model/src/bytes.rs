//! Bytes in JSON, as base64.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::text::serde_as_text;
use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Base64(pub Vec<u8>);

impl FromStr for Base64 {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        BASE64_STANDARD
            .decode(text)
            .map(Self)
            .map_err(|cause| Error::invalid(format!("it is not base64: {cause}")))
    }
}

impl fmt::Display for Base64 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(&self.0))
    }
}

serde_as_text!(Base64);
