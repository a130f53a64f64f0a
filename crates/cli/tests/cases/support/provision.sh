#!/bin/sh
# provision FOLDER [CLASS]: makes a volume of a folder of the node, and prints its class.
name=volume-$(cat /proc/sys/kernel/random/uuid)
kubectl --kubeconfig "$ADMIN_KUBECONFIG" create --raw /api/v1/persistentvolumes --filename - >/dev/null <<END
{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "$name"}, "spec": {"hostPath": {"path": "$1"},
 "storageClassName": "${2-$name}", "capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"]}}
END
echo "${2-$name}"
