name: keras
_target_: duelbench.worker.backends.kerashub.on_tensorflow.KerasBackend
modes:  # accelerator: what it runs as
  none: graph
  eager: eager
  xla: xla
  xla_auto: xla_auto
