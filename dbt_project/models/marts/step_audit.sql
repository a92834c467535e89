with steps as (
    select * from {{ ref('steps') }}
)

select
    day,
    count(*) as steps,
    count(case when impression_id is null or terminal is null or reward not in (0, 1) then 1 end) as malformed_steps,
    count(case when tau < 0 or tau > return_days_known then 1 end) as impossible_gaps,
    count(
        case
            when terminal and (next_impression_id is not null or return_days_known < {{ var("horizon_days") }}) then 1
        end
    ) as false_terminals,
    count(
        case when next_impression_id = impression_id or (tau > 0 and next_impression_id is null) then 1 end
    ) as false_successors,
    count(
        case when conversion_delay not between 0 and {{ var("attribution_days") }} + 1 then 1 end
    ) as misattributed_conversions,
    count(
        case when history_days_away < {{ var("history_lag_days") }} or history_visits > history_days_known then 1 end
    ) as histories_from_the_future
from steps
group by day
