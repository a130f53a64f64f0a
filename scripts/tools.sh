# Shared by the scripts: installs what a fresh machine lacks.

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo --preserve-env env "PATH=$PATH" "$@"; fi
}

# Takes Debian's names. Elsewhere it can only say what is needed.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "without apt-get, these Debian packages or their equals must be installed by hand: $*" >&2
    return
  fi
  missing=
  for package; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
  done
  [ -n "$missing" ] || return 0
  as_root apt-get update -qq
  # shellcheck disable=SC2086
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $missing
}

need_rust() {
  need_packages build-essential ca-certificates curl
  PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
  if ! command -v cargo >/dev/null; then
    curl --proto '=https' -fsS https://sh.rustup.rs | sh -s -- -y --no-modify-path
  fi
}

# Rust with the standard library of each of $other_hosts.
need_other_hosts() {
  need_rust
  other_hosts="aarch64-apple-darwin x86_64-pc-windows-msvc aarch64-unknown-linux-gnu"
  hosts_folder=${CARGO_TARGET_DIR:-$PWD/target}/hosts
  # shellcheck disable=SC2086
  rustup target add $other_hosts 2>/dev/null || need_conda_rust
}

# A standard library fits only the compiler that built it, so conda-forge's come with their own.
need_conda_rust() {
  version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  toolchain=$hosts_folder/rust-$version
  if [ ! -e "$toolchain/installed" ]; then
    command -v micromamba >/dev/null || { echo "neither rustup nor micromamba can install: $other_hosts" >&2 && exit 1; }
    set -- "rust=$version.0" rust-std-x86_64-unknown-linux-gnu="$version.0"
    for target in $other_hosts; do set -- "$@" "rust-std-$target=$version.0"; done
    micromamba create --quiet --yes --prefix "$toolchain" --override-channels --channel conda-forge --no-deps "$@"
    touch "$toolchain/installed"
  fi
  PATH=$toolchain/bin:$PATH
}

# The holdpen binary of a profile, debug or release.
built() {
  echo "${CARGO_TARGET_DIR:-$PWD/target}/$(rustc --print host-tuple)/$1/holdpen"
}

need_test_tools() {
  need_rust
  python=$(/usr/bin/python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null) ||
    { need_packages python3 && need_test_tools && return; }
  need_packages chromium git iproute2 ntfs-3g openssh-client openssl procps python3-venv sqlite3 strace tmux "libpython$python-testsuite"
  command -v npm >/dev/null || need_packages nodejs npm
  command -v javac >/dev/null || need_packages default-jdk-headless
}

# Builds the tests of the real binary, and prints where their program is.
built_cases() {
  built_test --example embed
}

# The same without the example that a few of them run. Takes cargo's flags.
built_test() {
  cargo build --locked --test cases --message-format json-render-diagnostics "$@" |
    sed -n 's/.*"executable":"\([^"]*\/cases-[^"]*\)".*/\1/p' | grep .
}

# The SDKs' linters and test libraries. Debian's own Python runs them, since any user can read it.
need_sdk_tools() {
  cmp -s sdk/typescript/package-lock.json sdk/typescript/node_modules/.installed ||
    (cd sdk/typescript && npm ci --silent --no-audit --no-fund && cp package-lock.json node_modules/.installed)
  python_tools=$PWD/target/python-tools
  cmp -s sdk/python/requirements-dev.txt "$python_tools/installed" || {
    /usr/bin/python3 -m venv "$python_tools"
    "$python_tools/bin/pip" install --quiet --disable-pip-version-check -r sdk/python/requirements-dev.txt
    cp sdk/python/requirements-dev.txt "$python_tools/installed"
  }
  PATH=$PWD/sdk/typescript/node_modules/.bin:$PATH
  tsc --project sdk/typescript
  tsc --project examples
}

# Fixed addresses spare an emulator most of its translating.
quick_boot='quiet loglevel=0 panic=-1 mitigations=off norandmaps nokaslr init_on_alloc=0'

# Takes the name of a kernel's package, which lies here, and modules. Makes ./kernel, and numbers the
# modules in ./ram in the order of loading.
unpack_kernel() {
  release=${1#linux-image-} && shift
  dpkg-deb --extract linux-image-*.deb package
  [ -d package/lib ] || ln -s usr/lib package/lib
  /sbin/depmod --basedir package "$release"
  /sbin/modprobe --dirname package --set-version "$release" --show-depends --all "$@" |
    sed -n 's/^insmod //p' | nl -nrz | while read -r order module; do xz -dcf "$module" >"ram/$order.ko"; done
  mv package/boot/vmlinuz-* kernel && rm -rf package linux-image-*.deb
}

# Makes $machine/ram.img of $machine/ram. The machine will give these words to env.
pack_ram() {
  cp scripts/guest-init "$machine/ram/init"
  printf '%s\n' HOLDPEN_TEST_DELEGATE=1 "$@" >"$machine/ram/command"
  (cd "$machine/ram" && find . | cpio --quiet --create --format newc) >"$machine/ram.img"
}
