# Installs tools that Debian lacks, for the suites that drive them. It is sourced after tools.sh.

# An ordinary user must be able to read them.
tools=/var/cache/holdpen-test/tools

# Takes a folder's name, a function that fills that folder, and what to install. A change of that starts afresh.
need_tool() {
  folder=$tools/$1 install=$2 && shift 2
  [ "$(cat "$folder/installed" 2>/dev/null)" != "$*" ] || return 0
  as_root rm -rf "$folder"
  as_root mkdir -p $tools
  "$install" "$@"
  echo "$*" | as_root tee "$folder/installed" >/dev/null
}

from_npm() {
  as_root npm install --global --prefix "$folder" --silent --no-audit --no-fund --allow-scripts=bun,esbuild "$@"
}

from_pypi() {
  as_root /usr/bin/python3 -m venv "$folder"
  as_root "$folder/bin/pip" install --quiet --disable-pip-version-check "$@"
}

from_conda() {
  command -v micromamba >/dev/null || { echo "micromamba is needed to install: $*" >&2 && exit 1; }
  as_root micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@"
}

# Installing this package would start a server that listens on every address.
from_deb() {
  download=$(mktemp -d)
  as_root apt-get update -qq
  (cd "$download" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$1")
  as_root dpkg-deb --extract "$download"/*.deb "$folder"
  rm -rf "$download"
}

# rustup keeps the toolchain in a home folder, which the jobs' user cannot read.
from_rustup() {
  sysroot=$(rustc --print sysroot) host=$(rustc --print host-tuple)
  as_root mkdir -p "$folder/bin" "$folder/lib/rustlib"
  as_root cp "$sysroot/bin/cargo" "$sysroot/bin/rustc" "$folder/bin"
  as_root cp -P "$sysroot"/lib/lib* "$folder/lib"
  as_root cp -R "$sysroot/lib/rustlib/$host" "$folder/lib/rustlib"
}
