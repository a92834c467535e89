name: ltv
version: "1.0.0"
profile: ltv

flags:
  send_anonymous_usage_stats: false

models:
  ltv:
    +materialized: view
    +file_format: parquet
    # DuckDB processes the impressions one day at a time, which fits in memory however long the log is.
    # Such a query sees only that day of stg_impressions, so every input that spans days must be a table by then.
    intermediate:
      int_user_days:
        +materialized: &by_day "{{ 'by_day' if target.type == 'duckdb' else 'table' }}"
    marts:
      item_slot_counts:
        +materialized: *by_day
      # The pipeline's DuckDB export reads each day's steps once, so it never holds all days in memory.
      steps:
        +materialized: "{{ 'view' if target.name == 'duckdb' else 'table' }}"
    # The pipeline's build skips these models. The task that needs one runs it in DuckDB over the snapshot's files,
    # through ltv_tasks/transform/on_demand.py, which supports ref(), source() and var() but no macros.
    on_demand:
      +tags: [on_demand]
      +materialized: table
      inputs:
        +materialized: view
