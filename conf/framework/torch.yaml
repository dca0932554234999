name: torch
_target_: duelbench.worker.backends.pytorch.TorchBackend
modes:  # accelerator: what it runs as
  none: eager
  eager: eager
  torchscript: torchscript
  compile: compile
has_autograd: true
