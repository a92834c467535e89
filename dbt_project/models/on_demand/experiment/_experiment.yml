models:
  - name: experiment_users
    description: >
      One row per user with an impression from experiment_start on whose experiment_group is "treatment" or "control".
      The first such impression enrolls the user.
    columns:
      - {name: user_id, description: The user., data_tests: [unique, not_null]}
      - {name: enrollment_day, description: The day of that impression.}
      - {name: enrolled_at, description: "Its time, in UTC."}
      - {name: is_treated, description: That impression was in the treatment group. Control wins a tie.}
      - {name: is_in_both_groups, description: The user has impressions in both groups.}

  - name: experiment_steps
    description: >
      One row per impression of an enrolled user, with or without a logged group, from the enrollment on and in the 28
      days before its day. The variable billing names the event that a price is for: conversion, which is the default,
      click or impression.
    columns:
      - {name: is_enrolled, description: The impression does not precede the enrollment., data_tests: [not_null]}
      - {name: conversion_day, description: "The day of the conversion, or without one that of the impression."}
      - {name: conversions, description: "1 once a conversion has arrived; for an earlier impression, if it had before the enrollment day."}
      - {name: billed_events, description: "converted, clicked or 1, as billing says."}
      - {name: billed_rate, description: "ecvr, ectr or 1, as billing says."}

  - name: experiment_exposures
    description: One row per user, day, conversion day, bidder and logged group, from the user's enrollment on.
    data_tests:
      - unique_key: {arguments: {columns: [user_id, day, conversion_day, bidder_id, is_logged_as_treated]}}
    columns:
      - {name: user_id, description: The user.}
      - {name: day, description: The day of the impressions.}
      - {name: conversion_day, description: "The day of the conversions, or without any that of the impressions."}
      - {name: bidder_id, description: "The bidder in the item's latest version, or null without one."}
      - {name: is_logged_as_treated, description: "The impressions were logged as treatment, or null if as neither group."}
      - {name: has_pending_rewards, description: At least one of the impressions can still convert.}
      - {name: conversions, description: The number of converted impressions.}
      - {name: impressions, description: The number of impressions.}
      - {name: clicks, description: The number of clicked impressions.}
      - {name: order_value, description: "The value of the conversions, net of refunds."}
      - {name: revenue, description: "The sum of price × converted, price × clicked or price, as billing says."}
      - {name: expected_payments, description: "The sum of price × the billed rate, which is ecvr, ectr or 1."}
      - name: has_revenue
        description: At least one impression has both factors of revenue. Each optional measure has such a column.
      - name: impressions_without_clicked
        description: The number of impressions whose clicked is null or absent. Price, rate and value have such a column.

  - name: experiment_exclusions
    description: One row per reason for which impressions with a group, or on the experiment's days, are not counted.
    columns:
      - {name: reason, description: "anonymous, before_start, no_group or other_group.", data_tests: [unique]}
      - {name: impressions, description: The number of impressions.}
      - {name: example_group, description: The experiment_group of one of them.}

  - name: experiment_user_totals
    description: Each user's totals of the measures, in one row from the enrollment on, and in one before it.
    data_tests:
      - unique_key: {arguments: {columns: [user_id, is_enrolled]}}
    columns:
      - {name: active_days, description: The number of days with impressions.}
      - {name: weighted_active_days, description: "The same, with a weight that halves for each week from the enrollment."}

  - name: experiment_caps
    description: >
      The cap on a user's total of each measure, over both groups. It is three times the 99th percentile of the nonzero
      magnitudes, or three times the sixth largest if that is lower, and at least three times their median.
    columns:
      - {name: is_enrolled, description: False for the totals before the enrollment., data_tests: [unique]}

  - name: experiment_user_weights
    description: For each row of experiment_user_totals, the factor up to 1 that scales each measure to its cap.
    data_tests:
      - unique_key: {arguments: {columns: [user_id, is_enrolled]}}

  - name: experiment_buckets
    description: >
      One row per group, day and one of 2,000 random buckets of users. It has the capped measures that arrived on that
      day, and the earlier totals of the users who enrolled on it.
    data_tests:
      - unique_key: {arguments: {columns: [is_treated, bucket_index, day]}}
    columns:
      - {name: new_users, description: The number of users who enrolled on this day.}
      - {name: earlier_users, description: How many of them have earlier impressions.}
      - {name: earlier_conversions, description: Their earlier conversions. Each measure has such a column.}

  - name: experiment_days
    description: One row per day on which the experiment has impressions.
    columns:
      - {name: day, description: The calendar day., data_tests: [unique]}
      - {name: has_pending_rewards, description: At least one of the day's impressions can still convert.}
      - {name: new_treated_users, description: The number of treated users who enrolled on this day.}
      - {name: new_control_users, description: The number of control users who enrolled on this day.}
      - {name: new_users_in_both_groups, description: How many of the day's new users appear in both groups.}

  - name: experiment_sums
    description: >
      One row per period and group, and per bidder if the variable is_by_bidder is true. It has the sums over users
      of each user's capped totals and of their products, from which the readout computes variances clustered by user.
    data_tests:
      - unique_key: {arguments: {columns: [period_index, bidder_id, is_treated]}}
    columns:
      - {name: period_index, description: "The period, from 0. The variable period_days, by default 7, is its length."}
      - {name: bidder_id, description: "The bidder, or null unless is_by_bidder is true."}
      - {name: is_treated, description: The group in which the users enrolled.}
      - {name: conversions, description: The sum of the users' conversions. Each measure has such a column.}
      - {name: conversions_squared, description: The sum of their squares. Each measure has such a column.}
      - {name: conversions_times_impressions, description: The sum over users of conversions × impressions.}

unit_tests:
  - name: exposures_use_the_latest_bidder_and_only_the_experiments_impressions
    model: experiment_exposures
    given:
      - input: ref('experiment_steps')
        format: csv
        rows: |
          user_id,item_id,is_enrolled,is_logged_as_treated,is_pending,conversions,price,billed_events,billed_rate
          a,listed,true,true,false,1,2,1,0.5
          a,listed,true,true,true,0,4,0,0.25
          b,unlisted,true,false,false,0,,0,
          a,listed,false,true,false,1,2,1,0.5
      - input: ref('stg_items')
        rows:
          - {item_id: listed, bidder_id: former, valid_from: "2024-01-01"}
          - {item_id: listed, bidder_id: latest, valid_from: "2024-06-01"}
    expect:
      format: csv
      rows: |
        user_id,bidder_id,is_logged_as_treated,has_pending_rewards,conversions,impressions,revenue,expected_payments
        a,latest,true,true,1,2,2,2
        b,,false,false,0,1,0,0

  - name: a_user_belongs_to_the_group_of_the_first_impression
    model: experiment_users
    overrides:
      vars: {experiment_start: "2025-01-01"}
    given:
      - input: ref('int_padded_steps')
        format: csv
        rows: |
          user_id,day,timestamp,experiment_group
          switched,2025-01-02,2025-01-02 09:00:00,control
          switched,2025-01-01,2025-01-01 10:00:00,treatment
          tied,2025-01-01,2025-01-01 10:00:00,treatment
          tied,2025-01-01,2025-01-01 10:00:00,control
          stable,2025-01-02,2025-01-02 10:00:00,treatment
          before_start,2024-12-31,2024-12-31 10:00:00,control
          other_group,2025-01-02,2025-01-02 10:00:00,holdout
    expect:
      rows:
        - {user_id: switched, enrollment_day: 2025-01-01, is_treated: true, is_in_both_groups: true}
        - {user_id: tied, enrollment_day: 2025-01-01, is_treated: false, is_in_both_groups: true}
        - {user_id: stable, enrollment_day: 2025-01-02, is_treated: true, is_in_both_groups: false}

  - name: a_user_enrolls_on_one_day_only
    model: experiment_days
    given:
      - input: ref('experiment_exposures')
        rows:
          - {day: 2025-01-01, has_pending_rewards: false}
          - {day: 2025-01-02, has_pending_rewards: false}
          - {day: 2025-01-02, has_pending_rewards: true}
      - input: ref('experiment_users')
        rows:
          - {enrollment_day: 2025-01-01, is_treated: true, is_in_both_groups: true}
          - {enrollment_day: 2025-01-01, is_treated: true, is_in_both_groups: false}
          - {enrollment_day: 2025-01-01, is_treated: false, is_in_both_groups: false}
    expect:
      format: csv
      rows: |
        day,has_pending_rewards,new_treated_users,new_control_users,new_users_in_both_groups
        2025-01-01,false,2,1,1
        2025-01-02,true,0,0,0

  - name: totals_are_summed_by_user_before_they_are_squared
    model: experiment_sums
    overrides:
      vars: {period_days: 2, is_by_bidder: false}
    given:
      - input: ref('experiment_exposures')
        rows:
          - {user_id: a, day: 2025-01-01, bidder_id: x, conversions: 1, impressions: 2}
          - {user_id: a, day: 2025-01-02, bidder_id: null, conversions: 2, impressions: 3}
          - {user_id: b, day: 2025-01-02, bidder_id: x, conversions: 1, impressions: 1}
          - {user_id: b, day: 2025-01-03, bidder_id: x, conversions: 0, impressions: 1}
      - input: ref('experiment_users')
        rows:
          - {user_id: a, is_treated: true}
          - {user_id: b, is_treated: true}
      - input: ref('experiment_user_weights')
        rows:
          - {user_id: a, is_enrolled: true, conversions: 1, impressions: 1}
          - {user_id: b, is_enrolled: true, conversions: 1, impressions: 1}
      - input: ref('experiment_days')
        rows:
          - {day: 2025-01-01}
    expect:
      rows:
        - {period_index: 0, bidder_id: null, conversions: 4, conversions_squared: 10, conversions_times_impressions: 16}
        - {period_index: 1, bidder_id: null, conversions: 0, conversions_squared: 0, conversions_times_impressions: 0}
