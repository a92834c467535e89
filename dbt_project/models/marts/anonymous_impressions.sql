-- The ranker scores an anonymous request with the history of a user whom it has never seen.
select
    impressions.*,  -- noqa: AM04
    0 as history_impressions,
    0 as history_clicks,
    0 as history_conversions,
    0 as history_visits,
    cast(null as {{ dbt.type_int() }}) as history_days_away,
    calendar.history_days_known
from {{ ref('stg_impressions') }} as impressions
inner join {{ ref('stg_calendar') }} as calendar on impressions.day = calendar.day
where calendar.builds_steps and impressions.user_id is null
