"""Results go to the sweep's folder first, and from there to MLflow."""
