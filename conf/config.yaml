# The presets that a sweep starts from. `duelbench --cfg job` prints every key with its value.
defaults:
  - duelbench_keys  # their defaults, from src/duelbench/core/keys.py
  - _self_
  - framework: torch
  - accelerator: none
  - device: cpu
  - model: distilbert-base-uncased
  - shape: default
  - experiment: null
