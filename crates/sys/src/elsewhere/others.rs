//! Another process that this one is waiting for. Only Linux says which it is.

use std::fs::File;

use crate::local::Socket;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Other {}

impl Other {
    pub fn holding(_lock: &File) -> Option<Self> {
        None
    }

    pub fn in_turn<T>(_lock: &File, look: impl FnOnce() -> T) -> Option<T> {
        Some(look())
    }

    pub fn listening_to(_socket: &Socket) -> Option<Self> {
        None
    }

    pub fn id(self) -> u32 {
        match self {}
    }

    pub fn is_stopped(self) -> bool {
        match self {}
    }

    pub fn is_working(self) -> bool {
        match self {}
    }

    pub fn continued<T>(self, _wait: impl FnOnce() -> T) -> T {
        match self {}
    }
}
