"""The FastAPI app that Airflow serves under /ltv."""
