select
    totals.user_id,
    totals.is_enrolled,
{% for measure in ["conversions", "impressions", "clicks", "order_value", "revenue", "expected_payments"] %}
    case
        when abs(totals.{{ measure }}) > caps.{{ measure }} then caps.{{ measure }} / abs(totals.{{ measure }})
        else 1
    end as {{ measure }}{{ "," if not loop.last }}
{% endfor %}
from {{ ref('experiment_user_totals') }} as totals
inner join {{ ref('experiment_caps') }} as caps on totals.is_enrolled = caps.is_enrolled
