# The daemon. It needs config.yaml, and a Secret named pgretire that holds DATABASE_URL.
#
# Mount the config without subPath, or the daemon never sees a change.
# There is no CPU limit, because a throttled daemon is slow to give up its locks.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pgretire
  labels: { app.kubernetes.io/name: pgretire }
spec:
  # More are safe: they share the work through the database.
  replicas: 1
  # The old pod works until the new one has reached the database.
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: pgretire, app.kubernetes.io/component: daemon }
  template:
    metadata:
      labels: { app.kubernetes.io/name: pgretire, app.kubernetes.io/component: daemon }
    spec:
      # SIGTERM cancels the step in flight, so there is nothing to drain.
      terminationGracePeriodSeconds: 10
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: config
          configMap: { name: pgretire }
      initContainers:
        - name: migrate
          image: pgretire:0.1.0
          args: [migrate]
          env:
            - { name: PGRETIRE_CONFIG, value: /etc/pgretire/pgretire.toml }
          envFrom:
            - secretRef: { name: pgretire }
          volumeMounts:
            - { name: config, mountPath: /etc/pgretire, readOnly: true }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      containers:
        - name: pgretire
          image: pgretire:0.1.0
          args: [run, --json, --listen, "0.0.0.0:9188"]
          env:
            - { name: PGRETIRE_CONFIG, value: /etc/pgretire/pgretire.toml }
          envFrom:
            - secretRef: { name: pgretire }
          volumeMounts:
            - { name: config, mountPath: /etc/pgretire, readOnly: true }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          ports:
            - { name: metrics, containerPort: 9188 }
          readinessProbe:
            httpGet: { path: /health, port: metrics }
            timeoutSeconds: 5
          # Not /health: a restart does not bring a database back.
          livenessProbe:
            httpGet: { path: /live, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
