{{ config(materialized='table') }}

with impressions as (
    select * from {{ ref('stg_impressions') }}
),

calendar as (
    select * from {{ ref('stg_calendar') }}
),

clicks as (
    select
        logged.impression_id,
        logged.clicked_at,
        logged.click_day,
        case when logged.is_date_only then calendar.ends_at else logged.clicked_at end as latest_at,
        calendar.has_complete_clicks as is_complete
    from {{ ref('stg_clicks') }} as logged
    inner join calendar on logged.click_day = calendar.day
)

select
    impressions.impression_id,
    impressions.day,
    impressions.user_id,
    impressions.item_id,
    impressions.slot,
    impressions.timestamp,
    impressions.clicked as clicked_flag,
    greatest(clicks.clicked_at, impressions.timestamp) as clicked_at,
    clicks.click_day,
    clicks.is_complete,
    -- Complete days come first, so that the steps do not depend on which provisional days a build reads.
    row_number() over (
        partition by impressions.impression_id, impressions.day order by clicks.is_complete desc, clicks.clicked_at asc
    ) = 1 as is_first
from impressions
inner join clicks on impressions.impression_id = clicks.impression_id
where
    clicks.latest_at >= impressions.timestamp
    and clicks.clicked_at <= {{ dbt.dateadd("day", var("attribution_days"), "impressions.timestamp") }}
order by impressions.day
