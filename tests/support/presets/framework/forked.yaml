name: forked
_target_: scripted.Forked
modes:
  none: eager
  compile: compile
  xla: xla
  torchscript: torchscript
