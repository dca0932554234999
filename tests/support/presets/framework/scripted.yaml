name: scripted
_target_: scripted.Scripted
modes:
  none: eager
  compile: compile
  xla: xla
  torchscript: torchscript
