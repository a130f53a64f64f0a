# One run of a job, as its user: sh attempt.sh [HOLDPEN run FLAG… --]
# The job's scripts are in $RUN, and the results go there.
set -eu
project=$PWD

# Takes a path, and writes the other words to it, one a line.
put() {
  mkdir -p "$(dirname "$1")"
  (file=$1 && shift && printf '%s\n' "$@" >"$file")
}

commit() {
  git add --all
  git commit --quiet --message "$1"
}

new_repository() {
  git init --quiet
  put README.md hello
  commit first
}

# Repeats a command until it succeeds, for about a minute.
retry() {
  for _ in $(seq 600); do
    if "$@"; then return; fi
    sleep 0.1
  done
  return 1
}

start_ssh_agent() {
  mkdir -m 700 ~/.ssh
  cp -p "$RUN/../user-key" ~/.ssh/id_ed25519
  cp "$RUN/../user-key.pub" ~/.ssh/id_ed25519.pub
  eval "$(ssh-agent -s)"
  ssh-add
}

# Serves the user's account at git.example.test:2222, which ~/.ssh/config calls forge.
start_sshd() {
  put "$RUN/sshd_config" 'ListenAddress 127.0.0.1:2222' "HostKey $RUN/../host-key" "PidFile $RUN/sshd.pid" \
    "AuthorizedKeysFile $RUN/../user-key.pub" 'StrictModes no' 'PasswordAuthentication no'
  # Since OpenSSH 9.8 the server is several programs.
  for part in session auth; do
    program=$TOOLS/sshd/usr/lib/openssh/sshd-$part
    [ ! -e "$program" ] || echo "Sshd${part}Path $program" >>"$RUN/sshd_config"
  done
  "$TOOLS/sshd/usr/sbin/sshd" -e -f "$RUN/sshd_config"
  put ~/.ssh/known_hosts "[git.example.test]:2222 $(cat "$RUN/../host-key.pub")"
  put ~/.ssh/config 'Host forge' '  HostName git.example.test' '  Port 2222'
  retry test -s "$RUN/sshd.pid"
}

# Answers each question for an address with 127.0.0.1, where /etc/resolv.conf points.
start_name_server() {
  python3 - <<'END' &
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.53", 53))
while True:
    query, client = server.recvfrom(512)
    question = query[12 : query.index(0, 12) + 5]
    header = query[:2] + bytes.fromhex("8180 0001 0001 0000 0000")
    server.sendto(header + question + bytes.fromhex("c00c 0001 0001 0000003c 0004 7f000001"), client)
END
  retry dig +tries=1 +timeout=1 ready.example.test
}

put ~/.gitconfig '[user]' 'name = Tess Ter' 'email = tess@example.test' '[init]' 'defaultBranch = main'
. "$RUN/setup.sh"
cd "$project"
set +e

# Both streams are pipes, as under an agent.
{
  {
    "$@" sh -euc "$(cat "$RUN/work.sh")"
    echo $? >"$RUN/status"
  } 2>&3 3>&- | cat >"$RUN/stdout"
} 3>&1 | cat >"$RUN/stderr"

[ $# = 0 ] || "$1" audit last --denied >"$RUN/denied" 2>&1
(set -e && . "$RUN/check.sh") >"$RUN/check" 2>&1
status=$?
[ $status = 0 ] || echo "the check failed with $status" >>"$RUN/check"
