{{ config(materialized='table') }}

{% set newest_days_ago = var("history_lag_days") %}
{% set oldest_days_ago = newest_days_ago + var("horizon_days") - 1 %}

with calendar as (
    select * from {{ ref('stg_calendar') }}
),

user_days as (
    select
        logged.user_id,
        calendar.day_number,
        logged.impressions,
        logged.clicks,
        logged.conversions,
        logged.first_impression_id
    from {{ ref('int_user_days') }} as logged
    inner join calendar on logged.day = calendar.day
),

-- The ranking day is appended to the logged days, so that one window computes the history for both.
ranking_days as (
    select distinct
        logged.user_id,
        calendar.day_number,
        0 as impressions,
        0 as clicks,
        0 as conversions,
        null as first_impression_id
    from {{ ref('int_user_days') }} as logged
    cross join calendar
    where
        calendar.builds_user_states
        and logged.day between calendar.day - {{ oldest_days_ago }} and calendar.day - {{ newest_days_ago }}
),

logged_and_ranking_days as (
    select
        user_days.*,
        false as is_for_ranking
    from user_days
    union all
    select
        ranking_days.*,
        true as is_for_ranking
    from ranking_days
),

histories as (
    select
        user_id,
        day_number,
        is_for_ranking,
        sum(impressions) over history as impressions,
        sum(clicks) over history as clicks,
        sum(conversions) over history as conversions,
        count(case when impressions > 0 then 1 end) over history as visits,
        max(case when impressions > 0 then day_number end) over history as last_visit,
        {{ lead_ignoring_nulls("case when impressions > 0 then day_number end") }} over timeline as next_visit,
        {{ lead_ignoring_nulls("first_impression_id") }} over timeline as next_visit_id
    from logged_and_ranking_days
    window
        timeline as (partition by user_id order by day_number),
        history as (
            partition by user_id order by day_number
            range between {{ oldest_days_ago }} preceding and {{ newest_days_ago }} preceding
        )
)

select
    histories.user_id,
    calendar.day,
    histories.is_for_ranking,
    cast(coalesce(histories.impressions, 0) as {{ dbt.type_int() }}) as history_impressions,
    cast(coalesce(histories.clicks, 0) as {{ dbt.type_int() }}) as history_clicks,
    cast(coalesce(histories.conversions, 0) as {{ dbt.type_int() }}) as history_conversions,
    cast(histories.visits as {{ dbt.type_int() }}) as history_visits,
    cast(histories.day_number - histories.last_visit as {{ dbt.type_int() }}) as history_days_away,
    calendar.history_days_known,
    histories.next_visit - histories.day_number as next_visit_gap,
    histories.next_visit_id
from histories
inner join calendar on histories.day_number = calendar.day_number
where calendar.builds_steps or histories.is_for_ranking
order by calendar.day
