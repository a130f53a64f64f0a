# Shared by with-docker and with-kubernetes.

kept=/var/cache/holdpen-test

# In a mount and cgroup namespace: shows only our own cgroups, so that what is made lies beneath them.
mount_own_cgroups() {
  umount --lazy /sys/fs/cgroup
  if grep -qv '^0::' /proc/self/cgroup; then
    mount -t tmpfs none /sys/fs/cgroup
    for controllers in $(cut -d: -f2 /proc/self/cgroup); do
      mkdir "/sys/fs/cgroup/${controllers#name=}"
      mount -t cgroup -o "$controllers" none "/sys/fs/cgroup/${controllers#name=}"
    done
  else
    mount -t cgroup2 none /sys/fs/cgroup
  fi
}

# Those of this name beneath our own.
remove_cgroups() {
  while IFS=: read -r _ controllers own; do
    for top in "/sys/fs/cgroup/${controllers#name=}" /sys/fs/cgroup/unified; do
      find "$top$own/$1" -depth -type d -delete 2>/dev/null || true
    done
  done </proc/self/cgroup
}

# Debian with Node, Python and git, in $kept/system.
need_system() {
  [ ! -d "$kept/system" ] || return 0
  need_packages debootstrap
  rm -rf "$kept/draft" && debootstrap --variant=minbase bookworm "$kept/draft" >&2
  # debootstrap would miss what npm's packages need by another name.
  chroot "$kept/draft" apt-get install -qq -y --no-install-recommends \
    ca-certificates curl git nodejs npm python3 python3-pip python3-venv >&2
  rm -f "$kept"/draft/var/cache/apt/archives/*.deb
  mv "$kept/draft" "$kept/system"
}
