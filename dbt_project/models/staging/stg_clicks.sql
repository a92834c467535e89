select
    impression_id,
    timestamp as clicked_at,
    day as click_day,
    coalesce(is_date_only, false) as is_date_only
from {{ source('loaded', 'clicks') }}
