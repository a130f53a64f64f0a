//! Who a command runs as.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    pub user: u32,
    pub group: u32,
    pub started_by_root: bool,
    /// holdpen may change its user, and does so to become `user`.
    pub switches: bool,
}
