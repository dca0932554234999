"""Turn the user's rows into batches."""
