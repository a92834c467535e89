with impressions as (
    select * from {{ ref('stg_impressions') }}
),

attributions as (
    select * from {{ ref('int_attributions') }}
),

clicks as (
    select * from {{ ref('int_clicks') }}
),

calendar as (
    select * from {{ ref('stg_calendar') }}
),

complete_days as (
    select day from calendar
    where has_complete_impressions
),

user_activity as (
    select
        impressions.user_id,
        impressions.day,
        count(*) as impressions,
        count(case when impressions.clicked then 1 end) as clicks,
        0 as conversions,
        min_by(impressions.impression_id, (impressions.timestamp, impressions.impression_id)) as first_impression_id
    from impressions
    inner join complete_days on impressions.day = complete_days.day
    group by impressions.user_id, impressions.day

    union all

    -- A logged click or conversion enters a history on the day it happens, not on the day of its impression.
    select
        clicks.user_id,
        clicks.click_day as day,
        0 as impressions,
        1 as clicks,
        0 as conversions,
        null as first_impression_id
    from clicks
    inner join complete_days on clicks.day = complete_days.day
    where clicks.is_first and clicks.is_complete and clicks.clicked_flag is not true

    union all

    select
        attributions.user_id,
        attributions.conversion_day as day,
        0 as impressions,
        0 as clicks,
        1 as conversions,
        null as first_impression_id
    from attributions
    inner join complete_days on attributions.day = complete_days.day
    inner join calendar on attributions.conversion_day = calendar.day
    where calendar.has_complete_conversions
)

select
    user_id,
    day,
    cast(sum(impressions) as {{ dbt.type_int() }}) as impressions,
    cast(sum(clicks) as {{ dbt.type_int() }}) as clicks,
    cast(sum(conversions) as {{ dbt.type_int() }}) as conversions,
    max(first_impression_id) as first_impression_id
from user_activity
where user_id is not null
group by user_id, day
