"""The code that runs inside Airflow: the tasks that the DAGs share, and the plugin that adds pages to its UI."""
