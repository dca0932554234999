"""Heats as jobs: on Slurm, or in processes of their own on this machine."""
