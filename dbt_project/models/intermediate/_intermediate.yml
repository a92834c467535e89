models:
  - name: int_clicks
    description: One row per row of the clicks table that follows its impression within the attribution window.
    columns:
      - {name: clicked_flag, description: The impression's own column `clicked`.}
      - {name: is_complete, description: The day of the click is complete.}
      - {name: is_first, description: This is the one click that counts for the impression.}
  - name: int_matched_orders
    description: >
      One row per order without an impression_id. Among the user's impressions of the item in the attribution window,
      it goes to the one with the last click before the order, or else to the last one.
    columns:
      - {name: impression_id, description: "The impression that is credited, or null."}
      - {name: attribution, description: The rule that applied. The model order_attribution lists its values.}
  - name: int_matched_refunds
    description: >
      The refunds without an impression_id, each with that of its order: the order with its conversion_id, or else the
      user's last order of the item.
  - name: int_linked_conversions
    description: Orders and refunds with their logged or matched impression_id. A row without one is ignored.
    columns:
      - {name: is_other_item, description: The order is credited to a step that showed another item.}
  - name: int_attributions
    description: One row per converted impression, from its flag or from its first conversion within the window.
    columns:
      - {name: impression_id, description: The impression.}
      - {name: day, description: The day of the impression.}
      - {name: user_id, description: The user who saw it.}
      - {name: item_id, description: The item shown.}
      - {name: slot, description: "Its position on the page, or null if it is not logged."}
      - {name: timestamp, description: "When it was shown, in UTC."}
      - {name: is_flag, description: The conversion is the impression's own column `converted`.}
      - {name: converted_at, description: "When it converted, in UTC. For a flag, the time of the impression."}
      - {name: item_converted_at, description: "The same, without the credited orders of other items."}
      - {name: has_item_conversion, description: The item shown was ordered on a complete day.}
      - {name: conversion_day, description: The day on which it converted.}
      - {name: conversion_value, description: The sum of its orders and refunds on the complete days of the window.}
  - name: int_user_days
    description: One row per user and complete day with an impression or a conversion.
    columns:
      - {name: first_impression_id, description: "The user's first impression of the day, by timestamp and then id."}
  - name: int_histories
    description: >
      One row per user and day, with totals over the horizon_days days that end history_lag_days earlier.
      The rows with is_for_ranking are for the ranking day, which follows the last complete day.
    columns:
      - {name: next_visit_gap, description: Calendar days until the user's next day with an impression.}
      - {name: next_visit_id, description: The first impression of that day.}
  - name: int_trajectories
    description: One row per step, with the user's history and following impression by timestamp and then id.
    columns:
      - {name: successor_id, description: "The user's next impression among the days that the build reads, after any gap."}
      - {name: gap_days, description: Calendar days until that impression.}
      - {name: has_returned, description: "That impression is within the horizon, with no unknown day before it."}
  - name: int_counted_conversions
    description: One row per converted impression of the days to count, today's included, with the hours of both events.

unit_tests:
  - name: an_order_goes_to_the_last_click_before_it_or_else_to_the_last_impression
    model: int_matched_orders
    overrides:
      vars: {attribution_days: 7, credit_unattributed_orders: false}
    given:
      - input: ref('stg_impressions')
        format: csv
        rows: |
          impression_id,user_id,item_id,day,timestamp,clicked
          clicked,a,x,2025-01-01,2025-01-01 09:00:00,true
          after_click,a,x,2025-01-01,2025-01-01 10:00:00,false
          first,b,x,2025-01-01,2025-01-01 09:00:00,false
          last,b,x,2025-01-01,2025-01-01 10:00:00,false
          after_order,b,x,2025-01-01,2025-01-01 13:00:00,true
      - input: ref('int_clicks')
        rows: []
      - input: ref('stg_conversions')
        format: csv
        rows: |
          user_id,item_id,converted_at,conversion_day,is_date_only,is_refund
          a,x,2025-01-01 12:00:00,2025-01-01,false,false
          b,x,2025-01-01 12:00:00,2025-01-01,false,false
          b,x,2025-01-01 00:00:00,2025-01-01,true,false
          b,y,2025-01-01 12:00:00,2025-01-01,false,false
          ,x,2025-01-01 12:00:00,2025-01-01,false,false
      - input: ref('stg_calendar')
        rows:
          - {day: 2025-01-01, ends_at: "2025-01-01 23:59:59.999999", conversion_days_known: 1}
    expect:
      rows:
        - {impression_id: clicked, attribution: last_click}
        - {impression_id: last, attribution: last_impression}
        - {impression_id: after_order, attribution: last_click}
        - {impression_id: null, attribution: none}
        - {impression_id: null, attribution: anonymous}

  - name: a_conversion_counts_once_and_only_within_the_window
    model: int_attributions
    overrides:
      vars: {attribution_days: 7}
    given:
      - input: ref('stg_impressions')
        rows:
          - {impression_id: twice, day: 2025-01-01, timestamp: "2025-01-01 10:00:00"}
          - {impression_id: last_second, day: 2025-01-01, timestamp: "2025-01-01 10:00:00"}
          - {impression_id: too_late, day: 2025-01-01, timestamp: "2025-01-01 10:00:00"}
          - {impression_id: too_early, day: 2025-01-01, timestamp: "2025-01-01 10:00:00"}
      - input: ref('int_linked_conversions')
        format: csv
        rows: |
          impression_id,converted_at,conversion_day,is_refund
          twice,2025-01-03 00:00:00,2025-01-03,false
          twice,2025-01-02 00:00:00,2025-01-02,false
          last_second,2025-01-08 10:00:00,2025-01-08,false
          too_late,2025-01-08 10:00:01,2025-01-08,false
          too_early,2025-01-01 09:59:59,2025-01-01,false
      - input: ref('stg_calendar')
        rows: []
    expect:
      rows:
        - {impression_id: twice, conversion_day: 2025-01-02}
        - {impression_id: last_second, conversion_day: 2025-01-08}

  - name: a_refund_is_not_a_conversion_and_values_are_summed_over_complete_days
    model: int_attributions
    overrides:
      vars: {attribution_days: 7}
    given:
      - input: ref('stg_impressions')
        rows:
          - {impression_id: refunded, day: 2025-01-01, timestamp: "2025-01-01 10:00:00"}
          - {impression_id: only_refund, day: 2025-01-01, timestamp: "2025-01-01 10:00:00"}
      - input: ref('int_linked_conversions')
        format: csv
        rows: |
          impression_id,converted_at,conversion_day,order_value,is_refund
          refunded,2025-01-01 11:00:00,2025-01-01,-2,true
          refunded,2025-01-02 11:00:00,2025-01-02,10,false
          refunded,2025-01-03 11:00:00,2025-01-03,100,false
          only_refund,2025-01-02 11:00:00,2025-01-02,-5,true
      - input: ref('stg_calendar')
        rows:
          - {day: 2025-01-01, has_complete_conversions: true}
          - {day: 2025-01-02, has_complete_conversions: true}
          - {day: 2025-01-03, has_complete_conversions: false}
    expect:
      rows:
        - {impression_id: refunded, conversion_day: 2025-01-02, conversion_value: 8}

  - name: a_history_covers_the_horizon_and_ends_yesterday
    model: int_histories
    overrides:
      vars: {horizon_days: 2, history_lag_days: 1}
    given:
      - input: ref('int_user_days')
        rows:
          - {user_id: u, day: 1970-01-02, impressions: 1, clicks: 0, conversions: 1, first_impression_id: a}
          - {user_id: u, day: 1970-01-03, impressions: 0, clicks: 0, conversions: 2}
          - {user_id: u, day: 1970-01-04, impressions: 10, clicks: 0, conversions: 0, first_impression_id: b}
          - {user_id: u, day: 1970-01-05, impressions: 100, clicks: 0, conversions: 0, first_impression_id: c}
      - input: ref('stg_calendar')
        rows:
          - {day: 1970-01-02, day_number: 1, builds_steps: true, builds_user_states: false}
          - {day: 1970-01-03, day_number: 2, builds_steps: false, builds_user_states: false}
          - {day: 1970-01-04, day_number: 3, builds_steps: true, builds_user_states: false}
          - {day: 1970-01-05, day_number: 4, builds_steps: true, builds_user_states: false}
          - {day: 1970-01-06, day_number: 5, builds_steps: false, builds_user_states: true}
    expect:
      rows:
        - {day: 1970-01-02, history_impressions: 0, history_conversions: 0, history_days_away: null, next_visit_gap: 2}
        - {day: 1970-01-04, history_impressions: 1, history_conversions: 3, history_days_away: 2, next_visit_gap: 1}
        - {day: 1970-01-05, history_impressions: 10, history_conversions: 2, history_days_away: 1, next_visit_gap: null}
        - {day: 1970-01-06, history_impressions: 110, history_conversions: 0, history_days_away: 1, next_visit_gap: null}

  - name: a_visit_starts_at_its_earliest_time_and_lowest_id
    model: int_user_days
    given:
      - input: ref('stg_impressions')
        rows:
          - {impression_id: a, user_id: u, day: 2025-01-01, timestamp: "2025-01-01 11:00:00"}
          - {impression_id: c, user_id: u, day: 2025-01-01, timestamp: "2025-01-01 10:00:00"}
          - {impression_id: b, user_id: u, day: 2025-01-01, timestamp: "2025-01-01 10:00:00"}
      - input: ref('int_attributions')
        rows:
          - {user_id: u, day: 2025-01-01, conversion_day: 2025-01-01}
          - {user_id: u, day: 2025-01-01, conversion_day: 2025-01-02}
      - input: ref('int_clicks')
        rows: []
      - input: ref('stg_calendar')
        rows:
          - {day: 2025-01-01, has_complete_impressions: true, has_complete_conversions: true}
          - {day: 2025-01-02, has_complete_impressions: true, has_complete_conversions: true}
    expect:
      rows:
        - {day: 2025-01-01, impressions: 3, conversions: 1, first_impression_id: b}
        - {day: 2025-01-02, impressions: 0, conversions: 1, first_impression_id: null}

  - name: ties_are_ordered_by_id_and_returns_after_the_known_days_do_not_count
    model: int_trajectories
    given:
      - input: ref('stg_impressions')
        rows:
          - {impression_id: b, user_id: u, day: 2025-01-01, timestamp: "2025-01-01 10:00:00"}
          - {impression_id: a, user_id: u, day: 2025-01-01, timestamp: "2025-01-01 10:00:00"}
          - {impression_id: c, user_id: u, day: 2025-01-03, timestamp: "2025-01-03 10:00:00"}
          - {impression_id: d, user_id: u, day: 2025-01-05, timestamp: "2025-01-05 10:00:00"}
      - input: ref('int_histories')
        rows:
          - {user_id: u, day: 2025-01-01, is_for_ranking: false, next_visit_gap: 2, next_visit_id: c}
          - {user_id: u, day: 2025-01-03, is_for_ranking: false, next_visit_gap: 2, next_visit_id: d}
          - {user_id: u, day: 2025-01-05, is_for_ranking: false}
      - input: ref('stg_calendar')
        rows:
          - {day: 2025-01-01, has_complete_impressions: true, builds_steps: true, return_days_known: 2}
          - {day: 2025-01-03, has_complete_impressions: true, builds_steps: true, return_days_known: 0}
          - {day: 2025-01-05, has_complete_impressions: true, builds_steps: true, return_days_known: 0}
    expect:
      rows:
        - {impression_id: a, successor_id: b, gap_days: 0, has_returned: true}
        - {impression_id: b, successor_id: c, gap_days: 2, has_returned: true}
        - {impression_id: c, successor_id: d, gap_days: 2, has_returned: false}
        - {impression_id: d, successor_id: null, gap_days: null, has_returned: false}
