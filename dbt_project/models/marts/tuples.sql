select *  -- noqa: AM04
from {{ ref('steps') }}
where tau is not null and reward is not null
