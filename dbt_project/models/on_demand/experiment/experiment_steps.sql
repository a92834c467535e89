{% set billing = var("billing", "conversion") %}

with padded_steps as (
    select *  -- noqa: AM04
    from {{ ref('int_padded_steps') }}
    -- These columns are optional, so the empty second branch adds them where they are not logged.
    union all by name
    select
        cast(null as boolean) as clicked,
        cast(null as bigint) as conversion_delay
    where false
),

user_steps as (
    select
        steps.*,  -- noqa: AM04
        steps.timestamp >= users.enrolled_at as is_enrolled,
        steps.day + cast(coalesce(steps.conversion_delay, 0) as integer) as conversion_day,
        users.enrollment_day
    from padded_steps as steps
    inner join {{ ref('experiment_users') }} as users on steps.user_id = users.user_id
    where steps.timestamp >= users.enrolled_at or users.enrollment_day - steps.day between 1 and 28
),

counted_steps as (
    select
        *,  -- noqa: AM04
        -- The treatment can affect a conversion that follows the enrollment, so it is not earlier behaviour.
        case when is_enrolled or conversion_day < enrollment_day then coalesce(reward, 0) else 0 end as conversions
    from user_steps
)

select
    user_id,
    item_id,
    day,
    conversion_day,
    is_enrolled,
    case experiment_group when 'treatment' then true when 'control' then false end as is_logged_as_treated,
    reward is null as is_pending,
    conversions,
    cast(clicked as integer) as clicks,
    case when conversions > 0 then conversion_value end as order_value,
    price,
    case '{{ billing }}'
        -- An order of another item that is credited to the step is not billed.
        when 'conversion' then conversions * cast(has_item_conversion is not false as integer)
        when 'click' then cast(clicked as integer)
        when 'impression' then 1
    end as billed_events,
    -- The rule of select_rate_column: without any ectr, a team that bills by click logs its click rate as ecvr.
    case
        when '{{ billing }}' = 'impression' then 1
        when
            '{{ billing }}' = 'click' and exists (
                select 1 from {{ ref('int_padded_steps') }} as rated
                where
                    rated.ectr is not null and rated.experiment_group in ('treatment', 'control')
                    and rated.day >= date '{{ var("experiment_start") }}'
            ) then ectr
        else ecvr
    end as billed_rate
from counted_steps
