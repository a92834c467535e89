{% set period_days = var("period_days", 7) %}
{% set is_by_bidder = var("is_by_bidder", false) %}
{% set measures = ["conversions", "impressions", "clicks", "order_value", "revenue", "expected_payments"] %}

with first_day as (
    select min(day) as day from {{ ref('experiment_days') }}
),

user_totals as (
    select
        exposures.user_id,
        (exposures.day - first_day.day) // {{ period_days }} as period_index,
        case when {{ is_by_bidder }} then exposures.bidder_id end as bidder_id,
    {% for measure in measures %}
        sum(exposures.{{ measure }} * weights.{{ measure }}) as {{ measure }}{{ "," if not loop.last }}
    {% endfor %}
    from {{ ref('experiment_exposures') }} as exposures
    inner join {{ ref('experiment_user_weights') }} as weights
        on exposures.user_id = weights.user_id and weights.is_enrolled
    cross join first_day
    where exposures.bidder_id is not null or not {{ is_by_bidder }}
    group by all
)

select
    user_totals.period_index,
    user_totals.bidder_id,
    users.is_treated,
    {% for measure in measures %}
        sum(user_totals.{{ measure }}) as {{ measure }},
        sum(user_totals.{{ measure }} * user_totals.{{ measure }}) as {{ measure }}_squared,
    {% endfor %}
    sum(user_totals.conversions * user_totals.impressions) as conversions_times_impressions
from user_totals
inner join {{ ref('experiment_users') }} as users on user_totals.user_id = users.user_id
group by all
