models:
  - name: stg_calendar
    description: One row per day. Everything that depends on which days are known comes from here.
    columns:
      - name: day
        description: A calendar day in the configured zone.
        data_tests: [unique]
      - name: day_number
        description: Days since 1970-01-01, for window frames.
      - name: ends_at
        description: The day's last microsecond, in UTC.
      - name: has_complete_clicks
        description: The day has ended and its partition of the clicks table passed its checks.
      - name: has_complete_impressions
        description: The day has ended and its impressions passed their checks.
      - name: has_complete_orders
        description: The day has ended and its partition of the conversions table passed its checks.
      - name: has_complete_conversions
        description: >
          The day has ended and its conversions passed their checks. If orders are matched by user, its impressions
          and clicks did too.
      - name: return_days_known
        description: Complete days of impressions that follow without a gap, at most the horizon.
      - name: conversion_days_known
        description: Complete days of conversions from this one on without a gap, at most the attribution window + 1.
      - name: history_days_known
        description: Complete days among those that a history as of this day covers.
      - name: conversions_known_until
        description: The start of the first day from this one on whose conversions are not complete.
      - name: conversions_seen_until
        description: Like conversions_known_until, but extended to the latest conversion that has landed today.
      - name: clicks_seen_until
        description: The clicks table covers the day's impressions up to this time. Null if it covers none.
      - name: first_refundable_day
        description: The earliest day whose orders a refund of this day can follow.
      - name: can_attribute_anonymous
        description: Most conversions have an impression_id, without which an anonymous impression cannot convert.
      - name: builds_steps
        description: This build rebuilds the day's steps.
      - name: builds_counts
        description: This build rebuilds the day's item counts.
      - name: builds_user_states
        description: This is the ranking day, on which the ranker will use this build's histories.
  - name: stg_impressions
    description: One row per impression, with the team's features. Timestamps are in UTC. A null user_id is anonymous.
  - name: stg_conversions
    description: One row per logged conversion or refund. An impression can have several.
    columns:
      - name: order_value
        description: The column `value`, or null if it is not logged.
      - name: is_date_only
        description: Only the date was logged. converted_at is then the start of that day.
      - name: is_refund
        description: The value is negative. Such a row is not a conversion.
  - name: stg_clicks
    description: One row per logged click. An impression can have several.
  - name: stg_counts
    description: One row per item, period and slot, as landed.
