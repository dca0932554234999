name: planted
_target_: planted_backend.Planted
modes:
  none: eager
