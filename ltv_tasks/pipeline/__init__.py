"""The units of work that the DAGs and the command line both call."""
