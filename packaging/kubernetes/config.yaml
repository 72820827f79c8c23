# The config file, for deployment.yaml or cronjob.yaml. `pgretire init` prints one for your tables.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pgretire
  labels: { app.kubernetes.io/name: pgretire }
data:
  pgretire.toml: |
    [families.events]
    table = "public.events"
    interval = "day"
    retention = "30 days"
    # Set this once `pgretire plan` shows what you expect. Until then nothing is dropped.
    retire = false
