with latest_bidders as (
    select
        item_id,
        first(bidder_id order by valid_from desc nulls last) as bidder_id
    from {{ ref('stg_items') }}
    group by item_id
)

select
    steps.user_id,
    steps.day,
    steps.conversion_day,
    latest_bidders.bidder_id,
    steps.is_logged_as_treated,
    bool_or(steps.is_pending) as has_pending_rewards,
    cast(sum(steps.conversions) as double) as conversions,
    cast(count(*) as double) as impressions,
    cast(coalesce(sum(steps.clicks), 0) as double) as clicks,
    coalesce(sum(steps.order_value), 0) as order_value,
    coalesce(sum(steps.price * steps.billed_events), 0) as revenue,
    coalesce(sum(steps.price * steps.billed_rate), 0) as expected_payments,
    count(steps.clicks) > 0 as has_clicks,
    count(steps.order_value) > 0 as has_order_value,
    count(steps.price * steps.billed_events) > 0 as has_revenue,
    count(steps.price * steps.billed_rate) > 0 as has_expected_payments,
    count(*) - count(steps.clicks) as impressions_without_clicked,
    count(*) - count(steps.price) as impressions_without_price,
    count(*) - count(steps.billed_rate) as impressions_without_rate,
    count(case when steps.conversions > 0 and steps.order_value is null then 1 end) as conversions_without_value
from {{ ref('experiment_steps') }} as steps
left join latest_bidders on steps.item_id = latest_bidders.item_id
where steps.is_enrolled
group by all
