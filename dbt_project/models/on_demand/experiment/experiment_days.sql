with exposure_days as (
    select
        day,
        bool_or(has_pending_rewards) as has_pending_rewards
    from {{ ref('experiment_exposures') }}
    group by day
)

select
    exposure_days.day,
    exposure_days.has_pending_rewards,
    count(case when users.is_treated then 1 end) as new_treated_users,
    count(case when not users.is_treated then 1 end) as new_control_users,
    count(case when users.is_in_both_groups then 1 end) as new_users_in_both_groups
from exposure_days
left join {{ ref('experiment_users') }} as users on exposure_days.day = users.enrollment_day
group by all
