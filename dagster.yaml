# Dagster reads this only when DAGSTER_HOME is not set. It lets plain `dagster dev` and
# `dagster asset materialize` share the history that `lakehouse build` keeps in LAKEHOUSE_HOME.
storage:
  custom:
    module: lakehouse.orchestration.instance
    class: HomeStorage

instance_class:
  module: lakehouse.orchestration.instance
  class: BulkInstance

concurrency:
  runs:
    tag_concurrency_limits:
      - {key: dagster/backfill, limit: 2}

# Ends a run that never starts, or never finishes cancelling, so that it leaves the queue.
run_monitoring:
  enabled: true

telemetry:
  enabled: false
nux:
  enabled: false
