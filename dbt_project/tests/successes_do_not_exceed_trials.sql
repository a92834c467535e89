select
    period,
    item_id
from {{ ref('item_slot_counts') }}
where clicks > click_trials or conversions > conversion_trials
