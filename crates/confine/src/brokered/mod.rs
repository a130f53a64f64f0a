//! The calls on files that a broker makes in the command's place. Each acts on the path that was judged, through no link.

pub mod attributes;
pub mod names;
pub mod open;
pub mod rights;
pub mod single_files;
pub mod status;
