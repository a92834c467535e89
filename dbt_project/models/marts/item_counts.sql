select
    day,
    period,
    item_id,
    -- Landed counts can be fractional. Rounding removes the dependence of their sum on the order of the rows.
    round(sum(click_trials), 6) as click_trials,
    round(sum(clicks), 6) as clicks,
    cast(sum(conversion_trials) as bigint) as conversion_trials,
    cast(sum(conversions) as bigint) as conversions
from {{ ref('item_slot_counts') }}
group by day, period, item_id
