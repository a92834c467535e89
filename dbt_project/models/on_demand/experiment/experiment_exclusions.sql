with first_day as (
    select coalesce(nullif(date '{{ var("experiment_start") }}', date '0001-01-01'), min(enrollment_day)) as day
    from {{ ref('experiment_users') }}
),

impressions as (
    select
        case
            when steps.day < first_day.day then 'before_start'
            when coalesce(steps.experiment_group, '') = '' then 'no_group'
            else 'other_group'
        end as reason,
        steps.experiment_group
    from {{ ref('int_padded_steps') }} as steps
    cross join first_day
    left join {{ ref('experiment_users') }} as users on steps.user_id = users.user_id
    where
        (users.user_id is null or steps.timestamp < users.enrolled_at)
        and (steps.day >= first_day.day or steps.experiment_group in ('treatment', 'control'))
    union all
    select
        'anonymous' as reason,
        null as experiment_group
    from {{ ref('anonymous_impressions') }} as anonymous
    inner join first_day on anonymous.day >= first_day.day
)

select
    reason,
    count(*) as impressions,
    min(experiment_group) as example_group
from impressions
group by reason
