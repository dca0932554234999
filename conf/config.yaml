# Every key is described in docs/configuration.md.
defaults:
  - _self_
  - framework: torch
  - accelerator: none
  - device: cpu
  - model: distilbert-base-uncased
  - shape: default
  - experiment: null

# What is computed
checkpoint: null  # a Hub id or a folder; replaces model
revision: null
trust_remote_code: false
weights: null  # random; pretrained with a checkpoint
seed: 0
task: forward
batch: 1
seq_len: 128
new_tokens: 32

# How it is computed
dtype: float32
threads: null  # the usable cores
python: null  # interpreters.<framework>, else this interpreter
interpreters: {}
replica: 0
autograd: false

# The same for the whole sweep
baseline: null  # the first setup, as written
memory_limit: null  # what is free, less headroom
lock_dir: /tmp/duelbench-locks
fail_fast: false
measure:
  samples: null  # adaptive
  warmup: null  # adaptive
  max_seconds: 10
  precision: 0.02
  processes: 1
  margin: 0.03
  timeout: 600
  isolate: false
mlflow:
  tracking_uri: null  # MLFLOW_TRACKING_URI, else mlflow.db here
  experiment: null  # duelbench

hydra:
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}
