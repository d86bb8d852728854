"""The run folder, which is the record, and its delivery to MLflow, which is the view."""
