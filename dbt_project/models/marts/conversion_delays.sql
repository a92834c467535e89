{{ config(materialized='table') }}

with delays as (
    select
        day,
        {{ dbt.datediff("period", "conversion_period", "hour") }} as delay_hours
    from {{ ref('int_counted_conversions') }}
)

select
    day,
    delay_hours,
    count(*) as conversions
from delays
group by day, delay_hours
