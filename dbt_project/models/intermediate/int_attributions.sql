{{ config(materialized='table') }}

with impressions as (
    select * from {{ ref('stg_impressions') }}
),

calendar as (
    select * from {{ ref('stg_calendar') }}
),

conversions as (
    select
        linked.*,
        case when linked.is_date_only then calendar.ends_at else linked.converted_at end as latest_at,
        not linked.is_refund and linked.is_other_item is not true as is_item_order,
        calendar.has_complete_conversions as is_known
    from {{ ref('int_linked_conversions') }} as linked
    left join calendar on linked.conversion_day = calendar.day
),

first_logged_conversions as (
    select
        impressions.impression_id,
        impressions.day,
        impressions.user_id,
        impressions.item_id,
        impressions.slot,
        impressions.timestamp,
        false as is_flag,
        -- A conversion that has only a date happened at the earliest with its impression.
        min(case when not conversions.is_refund then greatest(conversions.converted_at, impressions.timestamp) end)
            as converted_at,
        min(case when conversions.is_item_order then greatest(conversions.converted_at, impressions.timestamp) end)
            as item_converted_at,
        bool_or(conversions.is_item_order and conversions.is_known) as has_item_conversion,
        min(case when not conversions.is_refund then conversions.conversion_day end) as conversion_day,
        {{ ordered_sum("case when conversions.is_known then conversions.order_value end") }} as conversion_value
    from impressions
    inner join conversions on impressions.impression_id = conversions.impression_id
    where
        conversions.latest_at >= impressions.timestamp
        and conversions.converted_at <= {{ dbt.dateadd("day", var("attribution_days"), "impressions.timestamp") }}
    group by
        impressions.impression_id,
        impressions.day,
        impressions.user_id,
        impressions.item_id,
        impressions.slot,
        impressions.timestamp
    having bool_or(not conversions.is_refund)
),

flagged_conversions as (
    select
        impression_id,
        day,
        user_id,
        item_id,
        slot,
        timestamp,
        true as is_flag,
        timestamp as converted_at,
        timestamp as item_converted_at,
        true as has_item_conversion,
        day as conversion_day,
        cast(null as double) as conversion_value
    from impressions
    where converted
)

select * from first_logged_conversions
union all
select * from flagged_conversions
order by day
