model:
  name: tiny-bert
  source: null
  config:
    model_type: bert
    vocab_size: 1000
    hidden_size: 64
    num_hidden_layers: 2
    num_attention_heads: 2
    intermediate_size: 256
    max_position_embeddings: 512
checkpoint: null
revision: null
trust_remote_code: false
weights: random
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
options:
  attention: eager
env:
  OMP_WAIT_POLICY: PASSIVE
  MY_TOKEN: '***'
memory_limit: null
across:
- batch
baseline: null
interpreters: {}
lock_dir: /tmp/duelbench-locks
fail_fast: false
mlflow:
  tags:
    pr: '123'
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
