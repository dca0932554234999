"""A sweep's folder on disk, which is written before MLflow hears of a result."""
