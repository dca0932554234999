name: filing
_target_: filing.Filing
modes:
  none: eager
  xla: xla
