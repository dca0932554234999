"""MLflow's server as ``duelbench ui`` starts it, with the pages that it adds."""
