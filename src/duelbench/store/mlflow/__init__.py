"""Runs in MLflow, and the views and links of its UI."""
