-- The features differ from team to team, so every loaded column passes through.
select *  -- noqa: AM04
from {{ source('loaded', 'impressions') }}
