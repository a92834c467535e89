{{ config(materialized='table') }}

{% set item_condition = "true" if var("credit_unattributed_orders", false) else "orders.item_id = touches.item_id" %}

with calendar as (
    select * from {{ ref('stg_calendar') }}
),

orders as (
    select
        conversions.*,
        case when conversions.is_date_only then calendar.ends_at else conversions.converted_at end as latest_at
    from {{ ref('stg_conversions') }} as conversions
    inner join calendar on conversions.conversion_day = calendar.day
    where conversions.impression_id is null and not conversions.is_refund
),

-- One row for each impression, and one for each of its logged clicks.
touches as (
    select
        impression_id,
        day,
        user_id,
        item_id,
        timestamp,
        case when clicked then timestamp end as clicked_at,
        cast(null as date) as provisional_click_day
    from {{ ref('stg_impressions') }}
    union all
    select
        impression_id,
        day,
        user_id,
        item_id,
        timestamp,
        clicked_at,
        case when not is_complete then click_day end as provisional_click_day
    from {{ ref('int_clicks') }}
),

-- The result depends only on the order's user, item and time, so orders that share them are ranked once.
ranked_touches as (
    select
        orders.user_id,
        orders.item_id,
        orders.converted_at,
        orders.latest_at,
        touches.impression_id,
        case
            -- An impression of an unknown day between the two events might have displaced this one.
            when orders.conversion_day > touches.day + calendar.conversion_days_known then 'unknown'
            when orders.item_id != touches.item_id then 'preceding_step'
            when touches.clicked_at is not null then 'last_click'
            else 'last_impression'
        end as attribution,
        row_number() over (
            partition by orders.user_id, orders.item_id, orders.converted_at, orders.latest_at
            order by
                orders.item_id = touches.item_id desc,
                case when orders.item_id = touches.item_id then touches.clicked_at end desc nulls last,
                touches.timestamp desc,
                touches.impression_id desc
        ) as touch_rank
    from touches
    inner join orders on touches.user_id = orders.user_id and {{ item_condition }}
    inner join calendar on touches.day = calendar.day
    where
        coalesce(touches.clicked_at, touches.timestamp) <= orders.latest_at
        and orders.converted_at <= {{ dbt.dateadd("day", var("attribution_days"), "touches.timestamp") }}
        -- A provisional day serves only its own orders, because not every build reads it.
        and (calendar.has_complete_impressions or touches.day = orders.conversion_day)
        and coalesce(touches.provisional_click_day = orders.conversion_day, true)
)

select
    case when winners.attribution != 'unknown' then winners.impression_id end as impression_id,
    orders.conversion_id,
    orders.user_id,
    orders.item_id,
    orders.converted_at,
    orders.conversion_day,
    orders.is_date_only,
    orders.order_value,
    coalesce(winners.attribution, case when orders.user_id is null then 'anonymous' else 'none' end) as attribution
from orders
left join ranked_touches as winners
    on
        orders.user_id = winners.user_id
        and orders.item_id = winners.item_id
        and orders.converted_at = winners.converted_at
        and orders.latest_at = winners.latest_at
        and winners.touch_rank = 1
