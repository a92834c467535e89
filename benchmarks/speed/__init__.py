"""The speed of each stage of the pipeline, compared with a reference implementation, its peer."""
