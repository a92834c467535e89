{% set newest_days_ago = var("history_lag_days") %}
{% set oldest_days_ago = newest_days_ago + var("horizon_days") - 1 %}

select
    steps.user_id,
    steps.item_id,
    steps.timestamp,
    steps.day,
    steps.clicked,
    steps.conversion_delay,
    row_number() over (
        partition by steps.user_id order by steps.timestamp desc, steps.impression_id desc
    ) as recency_rank
from {{ ref('steps') }} as steps
cross join {{ ref('stg_calendar') }} as calendar
where
    calendar.builds_user_states
    and steps.day between calendar.day - {{ oldest_days_ago }} and calendar.day - {{ newest_days_ago }}
qualify recency_rank <= {{ var("history_events") }}
