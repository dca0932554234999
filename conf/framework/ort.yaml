name: ort
_target_: duelbench.worker.backends.ort.OrtBackend
modes:  # accelerator: what it runs as
  none: graph
