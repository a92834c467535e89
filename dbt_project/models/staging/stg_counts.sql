select
    day,
    item_id,
    slot,
    timestamp as period,
    impressions,
    successes
from {{ source('loaded', 'counts') }}
