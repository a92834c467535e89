-- Only item_id and bid are required, so the empty second branch adds the other columns where they are not loaded.
with candidates as (
    select *  -- noqa: AM04
    from {{ source('loaded', 'candidates') }}
    union all by name
    select
        cast(null as varchar) as impression_id,
        cast(null as varchar) as request_id,
        cast(null as double) as ecvr,
        cast(null as double) as ectr,
        cast(null as boolean) as eligible,
        cast(null as double) as reserve,
        cast(null as varchar) as bidder_id
    where false
)

select
    impression_id,
    request_id,
    item_id,
    bid,
    ecvr,
    ectr,
    eligible,
    reserve,
    bidder_id
from candidates
