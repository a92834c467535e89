select
    item_id,
    period,
    slot,
    -- Landed counts can be fractional. Rounding removes the dependence of their sum on the order of the rows.
    round(cast(sum(click_trials) as double), 6) as impressions,
    round(cast(sum(clicks) as double), 6) as successes
from {{ ref('item_slot_counts') }}
where click_trials > 0
group by item_id, period, slot
