name: fixed
_target_: fixed_backend.Fixed
modes:
  none: eager
