#!/bin/sh
# Stands in for wsl.exe, as Microsoft documents it. Every distribution is this machine.
# Its own words are UTF-16LE with CRLF, on standard output, and its own failures exit with -1.
# A program's bytes and status pass unchanged, and it gets none of the caller's variables.
distributions='@DISTRIBUTIONS@'
say() {
  printf '%s\r\n' "$@" | if [ "${WSL_UTF8:-}" = 1 ]; then cat; else iconv -f UTF-8 -t UTF-16LE; fi
}
fail() {
  say "$@"
  exit 255
}
[ -n "$distributions" ] || fail 'Windows Subsystem for Linux has no installed distributions.' \
  'Error code: Wsl/WSL_E_DEFAULT_DISTRO_NOT_FOUND'
name=${distributions%% *}
while [ $# -gt 0 ]; do
  case $1 in
    --list | -l)
      [ "${2:-}" = --quiet ] || [ "${2:-}" = -q ] || say 'Windows Subsystem for Linux Distributions:'
      say $distributions
      exit
      ;;
    --distribution | -d)
      name=$2
      echo " $distributions " | grep -qiF " $name " ||
        fail 'There is no distribution with the supplied name.' 'Error code: Wsl/Service/WSL_E_DISTRO_NOT_FOUND'
      ;;
    --cd) cd "$2" || fail "Error code: Wsl/ERROR_PATH_NOT_FOUND" ;;
    --exec | -e)
      shift
      exec env -i HOME="$HOME" WSL_DISTRO_NAME="$name" \
        PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/mnt/c/Windows/system32 "$@"
      ;;
    *) fail "Invalid command line argument: $1" 'Error code: Wsl/E_INVALIDARG' ;;
  esac
  shift 2
done
fail 'This stand-in starts no shell.'
