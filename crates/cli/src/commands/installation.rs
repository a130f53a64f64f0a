//! `link` and `manual`, which packages use.

use std::env::consts::EXE_SUFFIX;
use std::path::{Path, PathBuf};

use clap::CommandFactory;
use holdpen_model::text::{encode, show};
use holdpen_model::{Context, Error, Result};
use holdpen_sys::disk;
use serde_json::json;

use crate::args::Cli;
use crate::print::Printer;

pub fn link(folder: Option<PathBuf>, printer: Printer) -> Result<i32> {
    let own = std::env::current_exe().and_then(disk::real_path).cannot("find holdpen's own file")?;
    let is_own = |path: &Path| disk::real_path(path).is_ok_and(|real| real == own);
    let [ours, theirs] = ["holdpen", "chainlesschain"].map(|name| format!("{name}{EXE_SUFFIX}"));
    let searched: Vec<PathBuf> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let beside = || searched.iter().find(|folder| is_own(&folder.join(&ours))).cloned();
    let link = folder.or_else(beside).unwrap_or_else(|| own.with_file_name("")).join(&theirs);

    // One further along the path would be hidden by ours.
    let mut taken = searched.iter().map(|folder| folder.join(&theirs)).chain([link.clone()]);
    if let Some(other) = taken.find(|path| path.symlink_metadata().is_ok() && !is_own(path)) {
        return Err(Error::invalid(format!(
            "{} is another program, and stays; `holdpen sandbox …` takes the same commands",
            show(other)
        )));
    }
    if !is_own(&link) {
        let target = if is_own(&link.with_file_name(&ours)) { ours.into() } else { own.clone() };
        disk::symlink(target, &link)
            .cannot(format_args!("make {}; name a folder that you may write", show(&link)))?;
    }
    printer.result(&json!({ "link": encode(&link) }), || format!("{} leads to holdpen", show(&link)))
}

pub fn manual(folder: &Path) -> Result<i32> {
    let written =
        std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    written.cannot(format_args!("write to {}", show(folder))).map(|()| 0)
}
