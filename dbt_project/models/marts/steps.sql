{% set clicked %}
    case
        when trajectories.clicked then true
        when calendar.has_complete_clicks then clicks.click_day is not null
        else trajectories.clicked
    end
{% endset %}

with trajectories as (
    select * from {{ ref('int_trajectories') }}
),

calendar as (
    select * from {{ ref('stg_calendar') }}
),

clicks as (
    select * from {{ ref('int_clicks') }}
    where is_first and is_complete
),

conversions as (
    select attributions.*
    from {{ ref('int_attributions') }} as attributions
    inner join calendar on attributions.conversion_day = calendar.day
    where calendar.has_complete_conversions
)

select
    {{ replace_column("trajectories", "clicked", clicked) }},  -- noqa: AM04
    case
        when trajectories.clicked then 0
        else {{ dbt.datediff("trajectories.day", "clicks.click_day", "day") }}
    end as click_delay,
    conversions.converted_at,
    conversions.conversion_value,
    {{ dbt.datediff("trajectories.day", "conversions.conversion_day", "day") }} as conversion_delay,
    coalesce(conversions.has_item_conversion, false) as has_item_conversion,
    calendar.conversion_days_known,
    case
        when conversions.converted_at is not null then 1
        when not trajectories.converted then 0
        when
            {{ dbt.dateadd("day", var("attribution_days"), "trajectories.timestamp") }}
            < calendar.conversions_known_until then 0
    end as reward,
    case when trajectories.has_returned then trajectories.successor_id end as next_impression_id,
    case
        when trajectories.has_returned then trajectories.gap_days
        when trajectories.return_days_known = {{ var("horizon_days") }} then 0
    end as tau,
    not trajectories.has_returned and trajectories.return_days_known = {{ var("horizon_days") }} as terminal
from trajectories
inner join calendar on trajectories.day = calendar.day
left join clicks on trajectories.impression_id = clicks.impression_id and trajectories.day = clicks.day
left join conversions on trajectories.impression_id = conversions.impression_id and trajectories.day = conversions.day
