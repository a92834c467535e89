select
    day,
    {{ dbt.datediff("cast('1970-01-01' as date)", "day", "day") }} as day_number,
    has_complete_impressions,
    has_complete_conversions,
    return_days_known,
    conversion_days_known,
    history_days_known,
    conversions_known_until,
    conversions_seen_until,
    builds_steps,
    builds_counts,
    builds_user_states
from {{ source('loaded', 'calendar') }}
