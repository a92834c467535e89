sources:
  - name: loaded
    description: The loaded days that one build reads, typed and de-duplicated.
    config:
      meta:
        external_location: "read_parquet('{name}/*.parquet', union_by_name = true)"
    tables:
      - name: calendar
        description: One row per day, with the state of its partitions and whether this build rebuilds it.
      - name: impressions
        description: One row per impression, with the team's features.
        config:
          meta:
            # 0.parquet has every column and no row. A query of one day sets `day`, and opens only that day's file.
            external_location: >-
              read_parquet(['{name}/0.parquet', '{name}/' || coalesce(getvariable('day'), '*') || '.parquet'],
              union_by_name = true)
      - name: conversions
        description: One row per logged conversion.
      - name: clicks
        description: One row per logged click.
      - name: counts
        description: Impressions and successes by item and period, from teams that log no users.
      - name: items
        description: One row per item and version. Only on-demand models read it.
      - name: candidates
        description: The logged candidates of auctions. Only on-demand models read it.
