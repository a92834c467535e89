"""Copy this file into the DAG directory of your own Airflow.

Keep this docstring: by default, Airflow parses only files that contain the words "airflow" and "dag".
"""

from ltv_tasks.orchestration.dags import register

register()
