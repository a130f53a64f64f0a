//! `--device` and `--gpu`.

use std::path::{Path, PathBuf};

use holdpen_model::policy::Policy;
use holdpen_model::rules::{Mark, is_gpu};
use holdpen_sys::disk;

use super::draft::Draft;
use super::{grants, runtime};

/// What the drivers' libraries read, besides `/usr`. They find their devices through `/sys`.
const OF_GPUS: &str = "/sys/bus/pci /sys/class/drm /sys/class/kfd /sys/dev/char /sys/devices /sys/module /opt/rocm /opt/amdgpu \
    /opt/cuda /opt/nvidia /run/opengl-driver /etc/OpenCL /etc/vulkan /etc/glvnd /etc/egl /etc/nvidia /etc/drirc";

pub fn add(draft: &mut Draft, policy: &Policy) {
    for path in &policy.permissions.devices {
        let found = draft.host.find(path);
        let is_a_folder_of_them =
            found.is_folder() && found.real.parent().is_some_and(|up| up.starts_with("/dev"));
        let is_private = ["/dev/shm", "/dev/pts"].iter().any(|own| found.real.starts_with(own));
        match (found.kind.is_some_and(disk::is_device) || is_a_folder_of_them)
            && !is_private
            && !draft.has_link_in_reach(&found)
        {
            true => grants::grant(draft, &found, Mark::Write),
            false => draft.warn(format!("{path} is not granted: no device is there")),
        }
    }
    if policy.permissions.gpu {
        let all = std::fs::read_dir("/dev").into_iter().flatten().flatten().map(|entry| entry.path());
        let gpus: Vec<PathBuf> = all.filter(|path| is_gpu(path)).collect();
        if gpus.is_empty() {
            draft.warn("--gpu found no GPU in /dev; check that its driver is loaded, with `nvidia-smi` or `rocminfo`".into());
        }
        for path in gpus {
            let found = draft.host.find(&path);
            grants::grant(draft, &found, Mark::Write);
        }
    }
}

pub fn add_libraries(draft: &mut Draft, policy: &Policy) {
    for path in OF_GPUS.split(' ').filter(|_| policy.permissions.gpu) {
        runtime::lend(draft, Path::new(path));
    }
}
