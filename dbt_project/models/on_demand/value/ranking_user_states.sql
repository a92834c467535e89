with new_user_state as (
    select
        cast(null as varchar) as user_id,
        day,
        0 as history_impressions,
        0 as history_clicks,
        0 as history_conversions,
        0 as history_visits,
        cast(null as integer) as history_days_away,
        history_days_known
    from {{ ref('stg_calendar') }}
    where builds_user_states
)

select * from new_user_state
union all by name
select * from {{ ref('user_states') }}  -- noqa: AM04
