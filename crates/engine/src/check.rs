//! One line of `doctor`.

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    /// Whether no sandbox can start without it.
    pub required: bool,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Check {
    pub fn new(name: &'static str, required: bool, ok: bool, detail: impl Into<String>, fix: &str) -> Self {
        Self { name, ok, required, detail: detail.into(), fix: (!ok).then(|| fix.to_owned()) }
    }
}
