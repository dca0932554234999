model:
  name: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  source: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  config: {}
checkpoint: distilbert/distilbert-base-uncased-finetuned-sst-2-english
revision: null
trust_remote_code: false
weights: pretrained
module: null
inputs: null
module_dir: null
seed: 0
task: predict
prompt: null
batch: 1
seq_len: null
new_tokens: null
data: /home/user/project/reviews.csv
data_digest: 1d91890eece89cf1
columns: []
labels: null
header: true
encoding: cp1252
padding: longest
time_rows: 37
judge_rows: 28
skip_rows: 8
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
  dtypes: []
  lossy: false
accelerator:
  name: none
device:
  name: cpu
  index: 0
dtype: float32
threads: 1
autograd: false
git_ref: null
python: null
replica: 0
options: {}
env: {}
memory_limit: null
across: []
baseline: null
interpreters: {}
lock_dir: /tmp/duelbench-locks
cache_dir: null
cache_limit: null
fail_fast: false
mlflow:
  tags:
    tune.id: 2026-12-31/11-43-13
    tune.stage: confirm
  tracking_uri: sqlite:////home/user/project/mlflow.db
  experiment: duelbench
measure:
  samples: 370
  warmup: 1
  until: precision
  threshold: null
  max_seconds: 10.0
  precision: 0.02
  processes: 1
  margin: 0.03
  timeout: 600.0
  isolate: false
