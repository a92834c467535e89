"""Starting, configuring and calling the workspace's own Airflow. Nothing here imports Airflow."""
