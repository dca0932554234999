hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}
    subdir: ${hydra.job.num}
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  hydra_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][HYDRA] %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
    root:
      level: INFO
      handlers:
      - console
    loggers:
      logging_example:
        level: DEBUG
    disable_existing_loggers: false
  job_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][%(name)s][%(levelname)s] - %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
      file:
        class: logging.FileHandler
        formatter: simple
        filename: ${hydra.runtime.output_dir}/${hydra.job.name}.log
    root:
      level: INFO
      handlers:
      - console
      - file
    disable_existing_loggers: false
  env: {}
  mode: null
  searchpath: []
  callbacks: {}
  output_subdir: .hydra
  overrides:
    hydra: []
    task:
    - checkpoint=distilbert/distilbert-base-uncased-finetuned-sst-2-english
    - data=reviews.csv
    - encoding=cp1252
    - framework=torch,ort
    - dtype=float32
    - threads=1
    - lock_dir=/tmp/duelbench-locks
    - task=predict
    - accelerator=none,torchscript,compile
  job:
    name: duelbench
    chdir: null
    override_dirname: accelerator=none,torchscript,compile,checkpoint=distilbert/distilbert-base-uncased-finetuned-sst-2-english,data=reviews.csv,dtype=float32,encoding=cp1252,framework=torch,ort,lock_dir=/tmp/duelbench-locks,task=predict,threads=1
    id: '0'
    num: 0
    config_name: config
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /home/user/project
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: /home/user/duelbench/conf
      schema: presets
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: /home/user/project/multirun/2026-12-31/11-43-13
    choices:
      experiment: null
      shape: default
      model: distilbert-base-uncased
      device: cpu
      accelerator: none
      framework: torch
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: default
      hydra/hydra_logging: default
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: default
  verbose: false
