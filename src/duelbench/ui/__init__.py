"""``duelbench ui``: the links to a sweep, and MLflow's server with the pages that we add."""
