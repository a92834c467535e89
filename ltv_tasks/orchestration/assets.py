"""The Airflow assets through which one DAG triggers the next."""

from airflow.sdk import Asset

LOADED_DAYS_ASSET = Asset("loaded_days")
TUPLES_ASSET = Asset("tuples")
ITEM_COUNTS_ASSET = Asset("item_counts")
