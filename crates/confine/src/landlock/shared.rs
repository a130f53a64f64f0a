//! What the brokers of one sandbox's commands share, in place of its namespaces.

use std::path::PathBuf;

use super::ipc::OwnObjects;
use super::loopback::SharedLoopback;
use super::shown_addresses::ShownAddresses;
use super::tmp_links::TmpLinks;

pub struct Shared {
    pub loopback: SharedLoopback,
    pub addresses: ShownAddresses,
    pub ipc: OwnObjects,
    pub tmp_links: TmpLinks,
}

impl Shared {
    pub fn new(sandbox_id: &str, has_datagrams: bool, scratch: Option<PathBuf>) -> Self {
        Self {
            loopback: SharedLoopback::new(sandbox_id, has_datagrams),
            addresses: ShownAddresses::default(),
            ipc: OwnObjects::new(scratch.as_deref()),
            tmp_links: TmpLinks { scratch },
        }
    }
}
