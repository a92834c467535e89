models:
  - name: ranking_user_states
    description: >
      The rows of user_states, and one row with a null user_id for every user without a history.
      Training writes them into the value artifact.
    data_tests:
      - unique_key: {arguments: {columns: [user_id]}}

  - name: ranking_user_events
    description: >
      One row per user and recent impression: the last history_events in the ranking day's history window.
      Training writes them into the value artifact, for the sequence encoder.
    data_tests:
      - unique_key: {arguments: {columns: [user_id, recency_rank]}}
    columns:
      - {name: recency_rank, description: "1 for the user's latest impression, by timestamp and then id."}

  - name: logged_auctions
    description: >
      One row per page and candidate, for the auctions that the offline evaluation can replay. A logged candidate names
      its page by request_id, or by any impression of the page. A shown item that is not among them is added.
    data_tests:
      - unique_key: {arguments: {columns: [impression_id, day, item_id]}}
    columns:
      - {name: impression_id, description: "The lowest impression_id of the page, which identifies it."}
      - {name: day, description: The day of the page.}
      - {name: item_id, description: The candidate.}
      - {name: bid, description: The candidate's bid., data_tests: [not_null]}
      - {name: ecvr, description: "The candidate's predicted conversion rate, if logged."}
      - {name: ectr, description: "The candidate's predicted click rate, if logged."}
      - {name: eligible, description: The candidate could be shown. True unless logged as false., data_tests: [not_null]}
      - {name: reserve, description: "The lowest price per billed event, if logged."}
      - {name: bidder_id, description: "The candidate's bidder, if logged."}
      - {name: shown_impression_id, description: "The candidate's impression, or null if it lost."}

unit_tests:
  - name: users_without_a_history_share_one_empty_state
    model: ranking_user_states
    given:
      - input: ref('user_states')
        rows:
          - {user_id: a, day: 2025-01-05, history_visits: 2, history_days_away: 1, history_days_known: 4}
      - input: ref('stg_calendar')
        rows:
          - {day: 2025-01-04, history_days_known: 3, builds_user_states: false}
          - {day: 2025-01-05, history_days_known: 4, builds_user_states: true}
    expect:
      rows:
        - {user_id: a, day: 2025-01-05, history_visits: 2, history_days_away: 1, history_days_known: 4}
        - {user_id: null, day: 2025-01-05, history_visits: 0, history_days_away: null, history_days_known: 4}

  - name: only_the_latest_events_of_the_history_window_are_kept
    model: ranking_user_events
    overrides:
      vars: {horizon_days: 2, history_lag_days: 1, history_events: 2}
    given:
      - input: ref('steps')
        format: csv
        rows: |
          user_id,impression_id,item_id,day,timestamp
          a,1,third_latest,2025-01-03,2025-01-03 10:00:00
          a,2,second_latest,2025-01-04,2025-01-04 10:00:00
          a,3,latest,2025-01-04,2025-01-04 10:00:00
          b,4,before_window,2025-01-02,2025-01-02 10:00:00
          b,5,first_day,2025-01-03,2025-01-03 10:00:00
          b,6,after_window,2025-01-05,2025-01-05 10:00:00
      - input: ref('stg_calendar')
        rows:
          - {day: 2025-01-04, builds_user_states: false}
          - {day: 2025-01-05, builds_user_states: true}
    expect:
      rows:
        - {user_id: a, item_id: latest, recency_rank: 1}
        - {user_id: a, item_id: second_latest, recency_rank: 2}
        - {user_id: b, item_id: first_day, recency_rank: 1}

  - name: the_winner_is_added_and_inconsistent_auctions_are_dropped
    model: logged_auctions
    given:
      - input: ref('int_padded_steps')
        format: csv
        rows: |
          impression_id,day,item_id,bid,ecvr
          complete,2025-01-01,winner,9,0.5
          losers_only,2025-01-01,winner,3,0.5
          winner_without_bid,2025-01-01,winner,,0.5
          contradictory,2025-01-01,winner,3,0.5
          not_logged,2025-01-01,winner,3,0.5
      - input: ref('stg_candidates')
        format: csv
        rows: |
          impression_id,item_id,bid,ecvr
          complete,winner,2,0.5
          complete,loser,1,0.5
          complete,loser,1,0.5
          losers_only,loser,1,0.5
          winner_without_bid,loser,1,0.5
          contradictory,loser,1,0.5
          contradictory,loser,2,0.5
    expect:
      rows:
        - {impression_id: complete, item_id: winner, bid: 2, shown_impression_id: complete}
        - {impression_id: complete, item_id: loser, bid: 1, shown_impression_id: null}
        - {impression_id: losers_only, item_id: winner, bid: 3, shown_impression_id: losers_only}
        - {impression_id: losers_only, item_id: loser, bid: 1, shown_impression_id: null}

  - name: a_page_is_named_by_its_request_or_by_any_impression
    model: logged_auctions
    given:
      - input: ref('int_padded_steps')
        format: csv
        rows: |
          impression_id,request_id,day,item_id,bid,ectr
          a1,by_request,2025-01-01,top,4,0.5
          a2,by_request,2025-01-01,second,3,0.25
          b1,by_impression,2025-01-01,top,4,0.5
          b2,by_impression,2025-01-01,second,3,0.25
      - input: ref('stg_candidates')
        format: csv
        rows: |
          impression_id,request_id,item_id,bid,ectr,eligible,reserve,bidder_id
          ,by_request,top,4,0.5,true,1,shop
          ,by_request,excluded,9,0.75,false,2,
          b1,,loser,1,0.75,,,shop
          b2,,loser,1,0.75,,,
          b2,,other_loser,2,0.75,,,
    expect:
      format: csv
      rows: |
        impression_id,item_id,bid,ectr,eligible,reserve,bidder_id,shown_impression_id
        a1,top,4,0.5,true,1,shop,a1
        a1,second,3,0.25,true,,,a2
        a1,excluded,9,0.75,false,2,,
        b1,top,4,0.5,true,,,b1
        b1,second,3,0.25,true,,,b2
        b1,loser,1,0.75,true,,shop,
        b1,other_loser,2,0.75,true,,,
