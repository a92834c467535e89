with steps as (
    select
        impression_id,
        request_id,
        day,
        item_id,
        bid,
        ecvr,
        ectr,
        min(impression_id) over (
            partition by day, request_id, case when request_id is null then impression_id end
        ) as first_impression_id
    from {{ ref('int_padded_steps') }}
),

candidates as (
    select * from {{ ref('stg_candidates') }}
),

-- A candidate names its page by the request, or by any impression of the page.
logged_candidates as (
    select
        steps.first_impression_id,
        steps.day,
        candidates.*
    from candidates
    inner join steps on candidates.request_id = steps.request_id
    where steps.impression_id = steps.first_impression_id
    union all
    select
        steps.first_impression_id,
        steps.day,
        candidates.*
    from candidates
    inner join steps on candidates.impression_id = steps.impression_id
    where candidates.request_id is null or steps.request_id is null
),

shown_items as (
    select steps.*
    from steps
    semi join logged_candidates as logged
        on steps.first_impression_id = logged.first_impression_id and steps.day = logged.day
),

-- A shown item was a candidate even if only the losers are logged.
all_candidates as (
    select
        logged.eligible,
        logged.reserve,
        logged.bidder_id,
        shown.impression_id as shown_impression_id,
        coalesce(logged.first_impression_id, shown.first_impression_id) as impression_id,
        coalesce(logged.day, shown.day) as day,
        coalesce(logged.item_id, shown.item_id) as item_id,
        coalesce(logged.bid, shown.bid) as bid,
        case when logged.item_id is null then shown.ecvr else logged.ecvr end as ecvr,
        case when logged.item_id is null then shown.ectr else logged.ectr end as ectr
    from logged_candidates as logged
    full join shown_items as shown
        on
            logged.first_impression_id = shown.first_impression_id
            and logged.day = shown.day
            and logged.item_id = shown.item_id
)

select
    impression_id,
    day,
    item_id,
    max(bid) as bid,
    max(ecvr) as ecvr,
    max(ectr) as ectr,
    coalesce(bool_or(eligible), true) as eligible,
    max(reserve) as reserve,
    max(bidder_id) as bidder_id,
    min(shown_impression_id) as shown_impression_id
from all_candidates
group by impression_id, day, item_id
-- An auction cannot be replayed if a candidate lacks its bid, or is logged with different values.
qualify bool_and(
    coalesce(min(bid) = max(bid), false)
    and coalesce(min(ecvr) = max(ecvr), true)
    and coalesce(min(ectr) = max(ectr), true)
) over (partition by impression_id, day)
