"""One package per framework. Importing one imports its framework, so the driver never does."""
