"""The training loop. It knows nothing of config or MLflow, and reports to a sink."""
