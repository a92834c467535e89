models:
  - name: item_click_trials
    description: One row per item, period and slot with logged clicks. The bandit learns from it if it has any row.
    data_tests:
      - unique_key: {arguments: {columns: [item_id, period, slot]}}
    columns:
      - &item_id {name: item_id, description: The item.}
      - &period {name: period, description: "The start of the period, in UTC."}
      - &slot {name: slot, description: "The position on the page, or null if it is not logged."}
      - {name: impressions, description: The number of trials.}
      - {name: successes, description: "The number of clicks, or the successes of a landed count."}

  - name: item_conversion_trials
    description: One row per item, hour and slot with conversion trials. The bandit learns from it if no clicks are logged.
    data_tests:
      - unique_key: {arguments: {columns: [item_id, period, slot]}}
    columns:
      - *item_id
      - *period
      - *slot
      - {name: impressions, description: "The trials times their arrived share, and at least the successes."}
      - {name: successes, description: The number of conversions so far.}

  - name: conversion_arrival_shares
    description: >
      One row per day and period. It is empty if conversions are flags on the impressions, or if none has arrived.
    data_tests:
      - unique_key: {arguments: {columns: [day, period]}}
    columns:
      - {name: day, description: The calendar day.}
      - *period
      - {name: arrived_share, description: The expected share of the period's conversions that has arrived.}

unit_tests:
  - name: click_trials_are_summed_and_periods_without_any_are_dropped
    model: item_click_trials
    given:
      - input: ref('item_slot_counts')
        rows:
          - {item_id: a, period: "2025-01-01 10:00:00", click_trials: 3, clicks: 1}
          - {item_id: a, period: "2025-01-01 10:00:00", click_trials: 4, clicks: 2}
          - {item_id: b, period: "2025-01-01 10:00:00", click_trials: 0, clicks: 0}
    expect:
      rows:
        - {item_id: a, impressions: 7, successes: 3}

  - name: trials_are_weighted_by_the_arrived_share_but_never_below_the_successes
    model: item_conversion_trials
    given:
      - input: ref('item_slot_counts')
        format: csv
        rows: |
          item_id,day,period,conversion_trials,conversions
          weighted,2025-01-01,2025-01-01 10:00:00,10,1
          floored,2025-01-01,2025-01-01 10:00:00,10,4
          no_trials,2025-01-01,2025-01-01 10:00:00,0,0
          no_share,2025-01-01,2025-01-01 11:00:00,10,1
      - input: ref('conversion_arrival_shares')
        rows:
          - {day: 2025-01-01, period: "2025-01-01 10:00:00", arrived_share: 0.25}
    expect:
      rows:
        - {item_id: weighted, impressions: 2.5, successes: 1}
        - {item_id: floored, impressions: 4, successes: 4}
        - {item_id: no_share, impressions: 10, successes: 1}

  - name: the_rate_at_a_delay_is_measured_on_older_impressions_only
    description: The rates are 2 / 16 at delay 0 and 3 / 8 at delay 20, so a quarter arrives in the first hour.
    model: conversion_arrival_shares
    overrides:
      vars: {attribution_days: 1}
    given:
      - input: ref('item_slot_counts')
        rows:
          - {day: 2025-01-01, period: "2025-01-01 12:00:00", conversion_trials: 8}
          - {day: 2025-01-03, period: "2025-01-03 11:00:00", conversion_trials: 8}
          - {day: 2025-01-03, period: "2025-01-03 13:00:00", conversion_trials: 8}
      - input: ref('stg_calendar')
        rows:
          - {day: 2025-01-01, conversions_seen_until: "2025-01-03 00:00:00"}
          - {day: 2025-01-03, conversions_seen_until: "2025-01-03 11:30:00"}
      - input: ref('conversion_delays')
        rows:
          - {delay_hours: 0, conversions: 2}
          - {delay_hours: 20, conversions: 3}
    expect:
      rows:
        - {period: "2025-01-01 12:00:00", arrived_share: 1}
        - {period: "2025-01-03 11:00:00", arrived_share: 0.25}
        - {period: "2025-01-03 13:00:00", arrived_share: 0}
