select
    impression_id,
    conversion_id,
    user_id,
    item_id,
    timestamp as converted_at,
    day as conversion_day,
    coalesce(is_date_only, false) as is_date_only,
    value as order_value,
    coalesce(value < 0, false) as is_refund
from {{ source('loaded', 'conversions') }}
