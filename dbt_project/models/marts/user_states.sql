select
    user_id,
    day,
    history_impressions,
    history_clicks,
    history_conversions,
    history_visits,
    history_days_away,
    history_days_known
from {{ ref('int_histories') }}
where is_for_ranking
