"""The plots of a run, which go to its folder and to MLflow."""
