model:
  name: distilgpt2
  source: openai-community/gpt2
  config: {}
checkpoint: null
revision: null
trust_remote_code: false
weights: pretrained
seed: 0
task: forward
batch: 1
seq_len: 8
new_tokens: null
framework:
  name: torch
  _target_: duelbench.worker.backends.pytorch.TorchBackend
  modes:
    none: eager
    eager: eager
    torchscript: torchscript
    compile: compile
  has_autograd: true
  path: null
  install: pip install '.[torch]'
  options: {}
accelerator:
  name: none
device:
  name: cpu
  index: 0
dtype: float32
threads: null
autograd: false
python: null
replica: 0
options: {}
env: {}
memory_limit: null
across: []
baseline: null
interpreters: {}
lock_dir: /tmp/duelbench-locks
fail_fast: false
mlflow:
  tags: {}
  tracking_uri: null
  experiment: null
measure:
  samples: 6
  warmup: null
  max_seconds: 10.0
  precision: 0.02
  processes: 1
  margin: 0.03
  timeout: 600.0
  isolate: false
