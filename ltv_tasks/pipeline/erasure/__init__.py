"""The steps of an erasure, one for each place that stores users. `ltv_tasks.pipeline.erase` runs them."""
