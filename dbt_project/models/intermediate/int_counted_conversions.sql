with attributions as (
    select * from {{ ref('int_attributions') }}
),

calendar as (
    select * from {{ ref('stg_calendar') }}
)

select
    attributions.day,
    attributions.item_id,
    attributions.slot,
    {{ dbt.date_trunc("hour", "attributions.timestamp") }} as period,
    {{ dbt.date_trunc("hour", "attributions.item_converted_at") }} as conversion_period
from attributions
inner join calendar on attributions.day = calendar.day
where
    calendar.builds_counts
    -- Conversions after an unknown day are excluded, so that the counted ones cover one contiguous interval.
    and (attributions.is_flag or attributions.item_converted_at < calendar.conversions_seen_until)
    and (attributions.is_flag or attributions.user_id is not null or calendar.can_attribute_anonymous)
