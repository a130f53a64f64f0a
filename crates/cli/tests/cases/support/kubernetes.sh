#!/bin/sh
# Stands in for `holdpen`, and for a provisioner: each new sandbox gets a volume, in a class of its own.
# That of a run holds the project, so that a case can lay out its workspace and look at it afterwards.
case $1 in run | create) ;; *) exec holdpen-plain "$@" ;; esac
verb=$1 && shift
volume=$(dirname "$PWD")
[ "$verb" = run ] || volume=$(mktemp -d "$volume-more/XXXXXX")
[ "$(id -u)" != 0 ] || chown -hR 4242:4242 "$volume"
exec holdpen-plain "$verb" --backend kubernetes --image holdpen-test:1 --pod-user 4242 --storage-class "$(provision "$volume")" "$@"
