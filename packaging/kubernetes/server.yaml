# `holdpen serve` in the cluster. Apply sandboxes.yaml first, make the secret, and name your image in both places.
apiVersion: v1
kind: Service
metadata:
  name: holdpen
  namespace: holdpen
spec:
  # Each replica is a shard with its own sandboxes, so callers name one: holdpen-0.holdpen.holdpen
  clusterIP: None
  selector:
    app.kubernetes.io/name: holdpen
  ports:
    - { name: rpc, port: 7070 }
    - { name: metrics, port: 9090 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: holdpen
  namespace: holdpen
spec:
  serviceName: holdpen
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: holdpen
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdpen
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      serviceAccountName: holdpen
      enableServiceLinks: false
      # The pod's own first process then reaps the supervisors that have left.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: holdpen
          image: holdpen:0.2.0
          args:
            - serve
            - --listen=0.0.0.0:7070
            - --cleartext
            - --metrics=0.0.0.0:9090
            - --backend=kubernetes
            - --namespace=holdpen-sandboxes
            - --engine-image=holdpen:0.2.0
          env:
            - { name: HOME, value: /state/home }
            - { name: HOLDPEN_HOME, value: /state/holdpen }
            - name: HOLDPEN_TOKEN
              valueFrom:
                secretKeyRef: { name: holdpen, key: token }
          ports:
            - { name: rpc, containerPort: 7070 }
            - { name: metrics, containerPort: 9090 }
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: { cpu: 250m, memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /state }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
