//! The backend and isolation that the cases run under. `HOLDPEN_TEST_WALL` names it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::World;

/// `scripts/test-backends` makes it.
pub const IMAGE: &str = "holdpen-test:1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wall {
    Namespaces,
    Landlock,
    /// No flag is given, and the machine blocks user namespaces.
    Blocked,
    Docker,
    /// Docker on a kernel without Landlock.
    Container,
    Kubernetes,
    Firejail,
    Wsl,
    None,
}

impl Wall {
    pub fn chosen() -> Self {
        match std::env::var("HOLDPEN_TEST_WALL").as_deref().unwrap_or("namespaces") {
            "namespaces" => Self::Namespaces,
            "landlock" => Self::Landlock,
            "blocked" => Self::Blocked,
            "docker" => Self::Docker,
            "container" => Self::Container,
            "firejail" => Self::Firejail,
            "kubernetes" => Self::Kubernetes,
            "wsl" => Self::Wsl,
            "none" => Self::None,
            other => panic!("there is no wall named {other}"),
        }
    }

    pub fn backend(self) -> &'static str {
        match self {
            Self::Namespaces | Self::Landlock | Self::Blocked => "native",
            Self::Docker | Self::Container => "docker",
            Self::Firejail => "firejail",
            Self::Kubernetes => "kubernetes",
            Self::Wsl => "wsl",
            Self::None => "none",
        }
    }

    /// firejail hides parts of `/proc`, after which Linux lets nobody mount another.
    pub fn isolation(self) -> &'static str {
        match self {
            Self::Namespaces | Self::Wsl => "namespaces",
            Self::Landlock | Self::Blocked | Self::Kubernetes | Self::Docker | Self::Firejail => "landlock",
            Self::Container => "container",
            Self::None => "none",
        }
    }

    pub fn has_mounts() -> bool {
        Self::chosen().isolation() == "namespaces"
    }

    /// Puts a wrapper in place of `bin/holdpen`, which adds the flags to each new sandbox.
    pub(super) fn set_up(self, world: &World, bin: &Path) {
        let flags = match self {
            Self::Namespaces | Self::Blocked => return,
            Self::Landlock => "--isolation landlock".into(),
            Self::Docker | Self::Container => format!("--backend docker --image {IMAGE}"),
            _ => format!("--backend {}", self.backend()),
        };
        fs::rename(bin.join("holdpen"), bin.join("holdpen-plain")).unwrap();
        let plain = bin.join("holdpen-plain").display().to_string();
        let wrapper = format!(
            "#!/bin/sh\ncase $* in *' --isolation '*) ;; run\\ * | create\\ *) verb=$1; shift; exec {plain} $verb {flags} \"$@\" ;; esac\nexec {plain} \"$@\"\n"
        );
        install(
            &bin.join("holdpen"),
            if self == Self::Kubernetes { include_str!("kubernetes.sh") } else { &wrapper },
        );
        if self == Self::Kubernetes {
            install(&bin.join("provision"), include_str!("provision.sh"));
            world
                .as_tester(&format!(
                    "install -d -m 777 ../../volume-more && chmod 777 .. && ln -s {} {}",
                    world.kubectl(),
                    bin.display()
                ))
                .ok();
        }
        if self == Self::Wsl {
            world.with_wsl("Ubuntu");
        }
    }
}

/// Written by another process, or a thread that forks meanwhile would keep the file busy.
fn install(path: &Path, text: &str) {
    let written = std::process::Command::new("sh")
        .args(["-c", "printf %s \"$1\" >\"$0\""])
        .arg(path)
        .arg(text)
        .status();
    assert!(written.unwrap().success());
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

impl World {
    fn kubectl(&self) -> String {
        let folders = std::env::var_os("PATH").unwrap();
        let found =
            std::env::split_paths(&folders).map(|folder| folder.join("kubectl")).find(|path| path.exists());
        found.unwrap().display().to_string()
    }
    /// Puts a stand-in for `wsl.exe` on the path, which has these distributions.
    pub fn with_wsl(&self, distributions: &str) {
        let script = include_str!("wsl.sh").replace("@DISTRIBUTIONS@", distributions);
        install(&self.home.with_file_name("bin").join("wsl.exe"), &script);
    }
}
