//! What runs in a container besides the engine.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use holdpen_sys::signals::{self, SignalReader};
use rustix::process::WaitOptions;

const LONGEST_ALONE: Duration = Duration::from_secs(60);

/// Keeps a container alive between engines, and reaps what is left to it. One that `is_for_one_run` ends once
/// it has been alone for a while, since its caller may have been killed.
pub fn idle(is_for_one_run: bool) -> i32 {
    let Ok(signals) = SignalReader::new(&[libc::SIGTERM, libc::SIGINT, libc::SIGCHLD]) else { return 1 };
    signals::ignore(libc::SIGPIPE);
    let _ = writeln!(
        io::stdout(),
        "holdpen keeps this container; `holdpen audit` and `holdpen logs` show what ran in it"
    );
    loop {
        match holdpen_sys::wait::readable(
            [signals.as_fd()],
            is_for_one_run.then(|| Instant::now() + LONGEST_ALONE),
        ) {
            Ok([true]) if signals.take().is_none_or(|signal| signal == libc::SIGCHLD) => {
                while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
            }
            Ok([false]) if has_company() => {}
            _ => return 0,
        }
    }
}

fn has_company() -> bool {
    let names = std::fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse::<u32>().ok()).any(|pid| pid != std::process::id())
}

/// Copies this program and makes a folder, for an image that has nothing else to do that with.
pub fn plant(target: &Path, folder: &Path) -> i32 {
    let copied = std::fs::create_dir_all(folder).and_then(|()| std::fs::copy("/proc/self/exe", target));
    i32::from(
        copied.inspect_err(|cause| _ = writeln!(io::stderr(), "cannot prepare the pod: {cause}")).is_err(),
    )
}
