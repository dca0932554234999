name: openvino
_target_: duelbench.worker.backends.openvino.OpenVinoBackend
modes:  # accelerator: what it runs as
  none: graph
