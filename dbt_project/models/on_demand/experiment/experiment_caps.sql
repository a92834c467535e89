{% set measures = ["conversions", "impressions", "clicks", "order_value", "revenue", "expected_payments"] %}

with magnitudes as (
    select
        is_enrolled,
    {% for measure in measures %}
        nullif(abs({{ measure }}), 0) as {{ measure }}{{ "," if not loop.last }}
    {% endfor %}
    from {{ ref('experiment_user_totals') }}
)

select
    is_enrolled,
    -- In a small experiment the 99th percentile is itself an outlier, so the sixth largest total bounds it.
{% for measure in measures %}
    3 * greatest(
        median({{ measure }}), least(quantile_disc({{ measure }}, 0.99), list_min(max({{ measure }}, 6)))
    ) as {{ measure }}{{ "," if not loop.last }}
{% endfor %}
from magnitudes
group by is_enrolled
