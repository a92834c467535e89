{% set measures = ["conversions", "impressions", "clicks", "order_value", "revenue", "expected_payments"] %}
{% set delayed_measures = ["conversions", "order_value"] %}
{% if var("billing", "conversion") == "conversion" %}
    {% set delayed_measures = delayed_measures + ["revenue"] %}
{% endif %}

with users as (
    select
        user_id,
        enrollment_day,
        is_treated,
        (row_number() over (partition by is_treated order by hash(user_id), user_id) - 1) % 2000 as bucket_index
    from {{ ref('experiment_users') }}
),

exposures as (
    select
        logged.user_id,
        logged.day,
        least(logged.conversion_day, (select max(days.day) from {{ ref('experiment_days') }} as days)) as arrival_day,
    {% for measure in measures %}
        logged.{{ measure }} * weights.{{ measure }} as {{ measure }}{{ "," if not loop.last }}
    {% endfor %}
    from {{ ref('experiment_exposures') }} as logged
    inner join {{ ref('experiment_user_weights') }} as weights
        on logged.user_id = weights.user_id and weights.is_enrolled
),

increments as (
    select
        users.user_id,
        users.enrollment_day as day,
        1 as new_users,
        sign(totals.active_days) as earlier_users,
        totals.active_days as earlier_active_days,
        totals.weighted_active_days as earlier_weighted_active_days,
    {% for measure in measures %}
        totals.{{ measure }} * weights.{{ measure }} as earlier_{{ measure }}{{ "," if not loop.last }}
    {% endfor %}
    from users
    left join {{ ref('experiment_user_totals') }} as totals on users.user_id = totals.user_id and not totals.is_enrolled
    left join {{ ref('experiment_user_weights') }} as weights
        on users.user_id = weights.user_id and not weights.is_enrolled
    union all by name
    select  -- noqa: AM07
        user_id,
        {% for measure in measures if measure not in delayed_measures %}
            {{ measure }},
        {% endfor %}
        day
    from exposures
    union all by name
    select
        user_id,
        {% for measure in delayed_measures %}
            {{ measure }},
        {% endfor %}
        arrival_day as day
    from exposures
    where conversions > 0
)

select
    users.is_treated,
    users.bucket_index,
    increments.day,
    {% for measure in ["users", "active_days", "weighted_active_days"] + measures %}
        cast(coalesce(sum(increments.earlier_{{ measure }}), 0) as double) as earlier_{{ measure }},
    {% endfor %}
    {% for measure in measures %}
        coalesce(sum(increments.{{ measure }}), 0) as {{ measure }},
    {% endfor %}
    count(increments.new_users) as new_users
from increments
inner join users on increments.user_id = users.user_id
group by all
