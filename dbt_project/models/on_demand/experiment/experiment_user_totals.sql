with user_days as (
    select
        user_id,
        is_enrolled,
        day,
        bool_or(is_logged_as_treated) as is_logged_as_treated,
        sum(conversions) as conversions,
        count(*) as impressions,
        sum(clicks) as clicks,
        sum(order_value) as order_value,
        sum(price * billed_events) as revenue,
        sum(price * billed_rate) as expected_payments
    from {{ ref('experiment_steps') }}
    group by all
)

select
    user_days.user_id,
    user_days.is_enrolled,
    users.is_treated,
    bool_or(user_days.is_logged_as_treated) as is_logged_as_treated,
    count(*) as active_days,
    sum(pow(0.5, abs(users.enrollment_day - user_days.day) / 7)) as weighted_active_days,
{% for measure in ["conversions", "impressions", "clicks", "order_value", "revenue", "expected_payments"] %}
    cast(coalesce(sum(user_days.{{ measure }}), 0) as double) as {{ measure }}{{ "," if not loop.last }}
{% endfor %}
from user_days
inner join {{ ref('experiment_users') }} as users on user_days.user_id = users.user_id
group by all
