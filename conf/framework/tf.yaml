name: tf
_target_: duelbench.worker.backends.tensorflow.TensorFlowBackend
modes:  # accelerator: what it runs as
  none: graph
  eager: eager
  xla: xla
  xla_auto: xla_auto
