{% set window_hours = 24 * var("attribution_days") + 1 %}

with periods as (
    select
        counts.day,
        counts.period,
        least(greatest(ceil(epoch(calendar.conversions_seen_until - counts.period) / 3600), 0), {{ window_hours }})
            as age_hours,
        sum(counts.conversion_trials) as trials
    from {{ ref('item_slot_counts') }} as counts
    inner join {{ ref('stg_calendar') }} as calendar on counts.day = calendar.day
    where calendar.conversions_seen_until is not null
    group by counts.day, counts.period, calendar.conversions_seen_until
),

ages as (
    select
        age_hours,
        sum(trials) as trials
    from periods
    group by age_hours
),

delays as (
    select
        delay_hours,
        sum(conversions) as conversions
    from {{ ref('conversion_delays') }}
    group by delay_hours
),

-- The conversion rate at each delay is measured on the impressions that are older than that delay.
delay_rates as (
    select
        delays.delay_hours,
        delays.conversions / greatest(coalesce(sum(ages.trials), 0), 1) as rate
    from delays
    left join ages on delays.delay_hours < ages.age_hours
    group by delays.delay_hours, delays.conversions
),

-- Ordered sums make the floating-point result reproducible.
age_shares as (
    select
        ages.age_hours,
        sum(case when rates.delay_hours < ages.age_hours then rates.rate else 0 end order by rates.delay_hours)
        / sum(rates.rate order by rates.delay_hours) as arrived_share
    from ages
    cross join delay_rates as rates
    group by ages.age_hours
)

select
    periods.day,
    periods.period,
    age_shares.arrived_share
from periods
inner join age_shares on periods.age_hours = age_shares.age_hours
