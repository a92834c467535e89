with impressions as (
    select * from {{ ref('stg_impressions') }}
),

histories as (
    select * from {{ ref('int_histories') }}
    where not is_for_ranking
),

calendar as (
    select * from {{ ref('stg_calendar') }}
),

visit_steps as (
    select
        impressions.*,
        lead(impressions.impression_id) over visit as next_id_in_visit
    from impressions
    where impressions.user_id is not null
    window visit as (
        partition by impressions.user_id, impressions.day order by impressions.timestamp, impressions.impression_id
    )
),

linked_steps as (
    select
        visit_steps.*,
        calendar.return_days_known,
        histories.history_impressions,
        histories.history_clicks,
        histories.history_conversions,
        histories.history_visits,
        histories.history_days_away,
        histories.history_days_known,
        coalesce(visit_steps.next_id_in_visit, histories.next_visit_id) as successor_id,
        case when visit_steps.next_id_in_visit is null then histories.next_visit_gap else 0 end as gap_days
    from visit_steps
    inner join histories on visit_steps.user_id = histories.user_id and visit_steps.day = histories.day
    inner join calendar on visit_steps.day = calendar.day
    where calendar.builds_steps
)

-- return_days_known stops at the horizon and before any unknown day, so no transition spans either.
select
    *,  -- noqa: AM04
    coalesce(gap_days <= return_days_known, false) as has_returned
from linked_steps
