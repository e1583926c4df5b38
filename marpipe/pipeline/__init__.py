"""Reading, checking and running YAML pipelines."""
