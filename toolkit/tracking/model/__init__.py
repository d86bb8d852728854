"""A run's best checkpoint as an MLflow model, logged and registered."""
