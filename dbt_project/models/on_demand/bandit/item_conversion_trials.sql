-- A zero inside the attribution window is not final, so an impression counts as only the arrived share of a trial.
with weighted_counts as (
    select
        counts.item_id,
        counts.period,
        counts.slot,
        greatest(counts.conversion_trials * coalesce(shares.arrived_share, 1), counts.conversions) as trials,
        counts.conversions
    from {{ ref('item_slot_counts') }} as counts
    left join {{ ref('conversion_arrival_shares') }} as shares
        on counts.day = shares.day and counts.period = shares.period
)

select
    item_id,
    period,
    slot,
    sum(trials) as impressions,
    cast(sum(conversions) as bigint) as successes
from weighted_counts
where trials > 0
group by item_id, period, slot
