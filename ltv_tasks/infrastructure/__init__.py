"""The workspace, and the engines that the pipeline runs on: DuckDB, Spark and Airflow."""
