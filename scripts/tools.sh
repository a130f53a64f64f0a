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

# The holdpen binary of a profile, debug or release.
built() {
  echo "${CARGO_TARGET_DIR:-$PWD/target}/$(rustc --print host-tuple)/$1/holdpen"
}

need_test_tools() {
  need_rust
  python=$(/usr/bin/python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null) ||
    { need_packages python3 && need_test_tools && return; }
  need_packages chromium git iproute2 openssh-client openssl procps python3-venv sqlite3 strace "libpython$python-testsuite"
  command -v npm >/dev/null || need_packages nodejs npm
  command -v javac >/dev/null || need_packages default-jdk-headless
}

# Builds the tests of the real binary, and prints where their program is.
built_cases() {
  cargo build --locked --test cases --example embed --message-format json |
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
}
