-- These columns are optional, so the empty second branch adds them where they are not logged.
select *  -- noqa: AM04
from {{ ref('steps') }}
union all by name
select
    cast(null as varchar) as experiment_group,
    cast(null as double) as bid,
    cast(null as double) as ecvr,
    cast(null as double) as price,
    cast(null as varchar) as request_id,
    cast(null as bigint) as slot,
    cast(null as double) as ectr,
    cast(null as double) as conversion_value,
    cast(null as boolean) as has_item_conversion
where false
