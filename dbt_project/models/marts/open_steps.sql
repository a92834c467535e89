select *  -- noqa: AM04
from {{ ref('steps') }}
where tau is null or reward is null
