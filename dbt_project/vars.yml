# Defaults. The build and `ltv dbt` take these values from ltv.toml.
# Values that change daily are in the calendar source instead, so that dbt can reuse its parse cache.
vars:
  horizon_days: 15
  attribution_days: 7
  credit_unattributed_orders: false
  history_lag_days: 1
  history_events: 8
  experiment_start: "0001-01-01"
