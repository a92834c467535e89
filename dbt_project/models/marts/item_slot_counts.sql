with impressions as (
    select * from {{ ref('stg_impressions') }}
),

clicks as (
    select * from {{ ref('int_clicks') }}
),

conversions as (
    select * from {{ ref('int_counted_conversions') }}
),

counts as (
    select * from {{ ref('stg_counts') }}
),

calendar as (
    select * from {{ ref('stg_calendar') }}
),

events as (
    select
        impressions.day,
        {{ dbt.date_trunc("hour", "impressions.timestamp") }} as period,
        impressions.item_id,
        impressions.slot,
        impressions.clicked is not null or impressions.timestamp <= calendar.clicks_seen_until as is_click_trial,
        impressions.clicked as is_click,
        impressions.converted is not null or (
            calendar.conversions_seen_until is not null
            and (calendar.can_attribute_anonymous or impressions.user_id is not null)
        ) as is_conversion_trial,
        false as is_conversion
    from impressions
    inner join calendar on impressions.day = calendar.day
    where calendar.builds_counts

    union all

    select
        clicks.day,
        {{ dbt.date_trunc("hour", "clicks.timestamp") }} as period,
        clicks.item_id,
        clicks.slot,
        false as is_click_trial,
        true as is_click,
        false as is_conversion_trial,
        false as is_conversion
    from clicks
    inner join calendar on clicks.day = calendar.day
    where
        calendar.builds_counts
        and clicks.is_first
        and clicks.clicked_flag is not true
        and clicks.timestamp <= calendar.clicks_seen_until

    union all

    select
        day,
        period,
        item_id,
        slot,
        false as is_click_trial,
        false as is_click,
        false as is_conversion_trial,
        true as is_conversion
    from conversions
)

select
    day,
    period,
    item_id,
    slot,
    cast(count(case when is_click_trial then 1 end) as double) as click_trials,
    cast(count(case when is_click then 1 end) as double) as clicks,
    count(case when is_conversion_trial then 1 end) as conversion_trials,
    count(case when is_conversion then 1 end) as conversions
from events
group by day, period, item_id, slot

union all

select
    counts.day,
    counts.period,
    counts.item_id,
    counts.slot,
    counts.impressions as click_trials,
    counts.successes as clicks,
    0 as conversion_trials,
    0 as conversions
from counts
inner join calendar on counts.day = calendar.day
where calendar.builds_counts
