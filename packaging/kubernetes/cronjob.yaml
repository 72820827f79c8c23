# An hourly run, in place of the daemon. It needs config.yaml, and a Secret named pgretire that holds DATABASE_URL.
#
# There is no CPU limit, because a throttled run is slow to give up its locks.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: pgretire
  labels: { app.kubernetes.io/name: pgretire }
spec:
  schedule: "17 * * * *"
  # Runs may overlap safely, but slow ones would pile up.
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 1800
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      # The next run is the retry, and a failed Job shows that something needs attention.
      backoffLimit: 0
      # A stuck Job would hold back every later run. Keep this longer than your largest export takes.
      activeDeadlineSeconds: 21600
      template:
        metadata:
          labels: { app.kubernetes.io/name: pgretire, app.kubernetes.io/component: cron }
        spec:
          restartPolicy: Never
          # The next run resumes one that was killed.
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
              args: [run, --once]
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
