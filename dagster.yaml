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

telemetry:
  enabled: false
nux:
  enabled: false
