"""The reference implementations of the stages. They run in .venv-peers, and import nothing of the pipeline."""
