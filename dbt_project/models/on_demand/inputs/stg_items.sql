-- bidder_id and valid_from are optional, so the empty second branch adds them where they are not loaded.
select *  -- noqa: AM04
from {{ source('loaded', 'items') }}
union all by name
select
    cast(null as varchar) as bidder_id,
    cast(null as timestamp) as valid_from
where false
