with conversions as (
    select * from {{ ref('stg_conversions') }}
),

calendar as (
    select * from {{ ref('stg_calendar') }}
),

-- Refunds that differ only in their value follow the same order.
refunds as (
    select
        conversions.conversion_id,
        conversions.user_id,
        conversions.item_id,
        conversions.converted_at,
        conversions.conversion_day,
        conversions.is_date_only,
        calendar.first_refundable_day,
        case when conversions.is_date_only then calendar.ends_at else conversions.converted_at end as latest_at,
        {{ ordered_sum("conversions.order_value") }} as order_value
    from conversions
    inner join calendar on conversions.conversion_day = calendar.day
    where conversions.impression_id is null and conversions.is_refund
    group by all
),

-- Unattributed orders are included, so that their refunds reduce no other order.
orders as (
    select
        impression_id,
        conversion_id,
        user_id,
        item_id,
        converted_at,
        conversion_day
    from conversions
    where impression_id is not null and not is_refund
    union all
    select
        impression_id,
        conversion_id,
        user_id,
        item_id,
        converted_at,
        conversion_day
    from {{ ref('int_matched_orders') }}
),

pairs as (
    {% for condition in [
        "refunds.user_id = orders.user_id and refunds.item_id = orders.item_id",
        "refunds.conversion_id = orders.conversion_id and coalesce(refunds.item_id = orders.item_id, true)",
    ] %}
        select
            refunds.*,
            orders.impression_id,
            orders.converted_at as ordered_at,
            orders.conversion_day as order_day,
            coalesce(refunds.conversion_id = orders.conversion_id, false) as has_same_id
        from orders
        inner join refunds on {{ condition }}
        {{ "union all" if not loop.last }}
    {% endfor %}
),

ranked_pairs as (
    select
        pairs.*,
        row_number() over (
            partition by pairs.conversion_id, pairs.user_id, pairs.item_id, pairs.converted_at, pairs.is_date_only
            order by pairs.has_same_id desc, pairs.ordered_at desc, pairs.impression_id desc nulls last
        ) as order_rank
    from pairs
    inner join calendar on pairs.order_day = calendar.day
    where
        pairs.ordered_at <= pairs.latest_at
        and pairs.order_day >= pairs.first_refundable_day
        -- A provisional day serves only its own refunds, because not every build reads it.
        and (calendar.has_complete_orders or pairs.order_day = pairs.conversion_day)
)

select
    impression_id,
    converted_at,
    conversion_day,
    is_date_only,
    order_value
from ranked_pairs
where order_rank = 1
