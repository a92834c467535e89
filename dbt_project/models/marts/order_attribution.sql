select
    orders.conversion_day as day,
    orders.attribution,
    count(*) as orders,
    {{ ordered_sum("orders.order_value") }} as order_value
from {{ ref('int_matched_orders') }} as orders
inner join {{ ref('stg_calendar') }} as calendar on orders.conversion_day = calendar.day
where calendar.builds_steps and calendar.has_complete_conversions
group by orders.conversion_day, orders.attribution
