# dbt runs in a directory that holds links to the loaded days, and every path is relative to that directory.
ltv:
  target: duckdb
  outputs:
    # The pipeline's build. The plugin passes the connection to the code that exports the marts.
    duckdb:
      type: duckdb
      path: ":memory:"
      threads: 2
      plugins:
        - module: ltv_tasks.transform.duckdb_plugin
      settings: &duckdb_settings
        TimeZone: UTC
        autoinstall_known_extensions: false
        preserve_insertion_order: false
        memory_limit: "{{ env_var('LTV_MEMORY_LIMIT', '1200MB') }}"
        threads: "{{ env_var('LTV_THREADS', '2') }}"
    # The pipeline's build, which has started the session with the master and the properties of ltv.toml.
    spark:
      type: spark
      method: session
      host: none
      schema: ltv
    # `ltv dbt`, whose tables persist between commands.
    analyst:
      type: duckdb
      path: ltv.duckdb
      threads: 2
      settings: *duckdb_settings
