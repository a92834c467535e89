select
    user_id,
    min(day) as enrollment_day,
    min(timestamp) as enrolled_at,
    first(experiment_group = 'treatment' order by timestamp, experiment_group) as is_treated,
    min(experiment_group) != max(experiment_group) as is_in_both_groups
from {{ ref('int_padded_steps') }}
where experiment_group in ('treatment', 'control') and day >= date '{{ var("experiment_start") }}'
group by user_id
