select
    impression_id,
    converted_at,
    conversion_day,
    is_date_only,
    order_value,
    is_refund,
    false as is_other_item
from {{ ref('stg_conversions') }}

union all

select
    impression_id,
    converted_at,
    conversion_day,
    is_date_only,
    order_value,
    false as is_refund,
    attribution = 'preceding_step' as is_other_item
from {{ ref('int_matched_orders') }}

union all

select
    impression_id,
    converted_at,
    conversion_day,
    is_date_only,
    order_value,
    true as is_refund,
    false as is_other_item
from {{ ref('int_matched_refunds') }}
