models:
  - name: steps
    description: >
      One row per impression of a complete day that has a user, with its loaded columns, its state, its reward and
      its successor.
    columns:
      - {name: impression_id, description: The impression.}
      - {name: user_id, description: The user who saw it.}
      - {name: item_id, description: The item shown.}
      - {name: timestamp, description: "The time of the impression, in UTC."}
      - {name: day, description: The calendar day in the configured zone.}
      - {name: reward, description: "1 if it converted, 0 if it no longer can, and null until then."}
      - {name: converted_at, description: "The time of the first conversion, in UTC."}
      - name: conversion_value
        description: >
          The sum of the orders and refunds on the complete days of the attribution window, or null without an order
          that has a value. It can change until the window ends. It is exported only if values are logged.
      - {name: slot, description: "The position on the page, from 1. It is exported only if it is logged."}
      - {name: clicked, description: "Its own flag or a row of the clicks table. Null if neither is known."}
      - {name: click_delay, description: Calendar days to the first click. It is exported only with a clicks table.}
      - name: has_item_conversion
        description: The item shown was ordered. It is exported only if credit_unattributed_orders is set.
      - {name: conversion_delay, description: Calendar days from the impression to that conversion.}
      - {name: next_impression_id, description: "The next step, if the user returned within the horizon."}
      - {name: tau, description: "Calendar days to the next step; 0 for a terminal step, null for an open one."}
      - {name: terminal, description: A whole horizon of complete days passed without the user.}
      - {name: return_days_known, description: "Days after this one in which a return could be seen, at most the horizon."}
      - {name: conversion_days_known, description: Days from this one on in which a conversion could be seen.}
      - &history_impressions {name: history_impressions, description: The user's impressions in the history window.}
      - &history_clicks {name: history_clicks, description: The user's clicks in the window.}
      - &history_conversions {name: history_conversions, description: The user's conversions that occurred in the window.}
      - &history_visits {name: history_visits, description: The days in the window on which the user had an impression.}
      - &history_days_away {name: history_days_away, description: "Days since the last such day; null without one."}
      - &history_days_known {name: history_days_known, description: The complete days in the window.}

  - name: tuples
    description: The closed steps, whose reward and successor are both final. They are SARSA's (s, a, r, s′, a′, τ).

  - name: open_steps
    description: The steps whose successor or reward is not final, because the horizon or the attribution window is open.

  - name: anonymous_impressions
    description: One row per impression of a complete day without a user, as loaded and with an empty history.

  - name: order_attribution
    description: One row per complete day and rule, for the orders without an impression_id.
    columns:
      - {name: day, description: The day of the orders.}
      - name: attribution
        description: >
          last_click, last_impression or preceding_step. An order without an impression is anonymous if it has no user,
          unknown if an unknown day lies between it and its impression, and otherwise none.
      - {name: orders, description: The number of orders.}
      - {name: order_value, description: "The sum of their values, before refunds."}

  - name: user_states
    description: One row per recently active user, with the history that the ranker uses until the next build.
    columns:
      - name: user_id
        description: The user.
        data_tests: [unique]
      - {name: day, description: The day for which the history holds.}
      - *history_impressions
      - *history_clicks
      - *history_conversions
      - *history_visits
      - *history_days_away
      - *history_days_known

  - name: item_counts
    description: One row per item and hour, or a landed period. Today is included.
    columns:
      - {name: day, description: The calendar day.}
      - {name: period, description: "The start of the period, in UTC."}
      - {name: item_id, description: The item.}
      - {name: click_trials, description: Impressions for which it is logged whether they were clicked.}
      - {name: clicks, description: "The clicked impressions, or the successes of a landed count."}
      - {name: conversion_trials, description: Impressions whose conversions are logged.}
      - {name: conversions, description: The impressions that have converted so far.}

  - name: item_slot_counts
    description: The item counts by slot, which the bandit reads. Each landed row of `counts` stays a row of its own.
    columns:
      - name: item_id
        description: The item.
        data_tests: [not_null]
      - {name: slot, description: "The position on the page, or null if it is not logged."}

  - name: conversion_delays
    description: One row per day and delay. It gives the share of recent impressions' conversions that is pending.
    columns:
      - {name: day, description: The day of the impressions.}
      - {name: delay_hours, description: Clock hours from the impression to its conversion.}
      - {name: conversions, description: The number of conversions with that delay.}

  - name: step_audit
    description: One row per built day, with the counts that the tuples suite validates. All but `steps` must be 0.
    columns:
      - {name: day, description: The calendar day.}
      - {name: steps, description: The number of closed and open steps.}
      - {name: malformed_steps, description: "Steps without an id or `terminal`, or with a reward other than 0 or 1."}
      - {name: impossible_gaps, description: Steps whose τ is negative or reaches beyond the known days.}
      - {name: false_terminals, description: Terminal steps with a successor or without a whole horizon of known days after them.}
      - {name: false_successors, description: "Steps that are their own successor, or have a gap and no successor."}
      - {name: misattributed_conversions, description: Conversions outside the attribution window.}
      - {name: histories_from_the_future, description: Histories that hold more than the ranker could have known.}

unit_tests:
  - name: a_step_closes_only_when_its_outcome_is_known
    model: steps
    overrides:
      vars: {horizon_days: 15, attribution_days: 7}
    given:
      - input: ref('int_trajectories')
        format: csv
        rows: |
          impression_id,user_id,day,timestamp,successor_id,gap_days,has_returned,return_days_known
          active,u,2025-01-01,2025-01-01 10:00:00,x,15,true,15
          inactive,u,2025-01-01,2025-01-01 10:00:00,x,16,false,15
          recent,u,2025-01-20,2025-01-20 10:00:00,,,false,3
          recent_converted,u,2025-01-20,2025-01-20 10:00:00,x,0,true,3
      - input: ref('stg_calendar')
        rows:
          - {day: 2025-01-01, has_complete_conversions: true, conversions_known_until: "2025-01-24 00:00:00"}
          - {day: 2025-01-20, has_complete_conversions: true, conversions_known_until: "2025-01-24 00:00:00"}
      - input: ref('int_clicks')
        rows: []
      - input: ref('int_attributions')
        rows:
          - {impression_id: recent_converted, day: 2025-01-20, conversion_day: 2025-01-20, converted_at: "2025-01-20 11:00:00"}
    expect:
      rows:
        - {impression_id: active, reward: 0, next_impression_id: x, tau: 15, terminal: false}
        - {impression_id: inactive, reward: 0, next_impression_id: null, tau: 0, terminal: true}
        - {impression_id: recent, reward: null, next_impression_id: null, tau: null, terminal: false}
        - {impression_id: recent_converted, reward: 1, next_impression_id: x, tau: 0, terminal: false}
