name: hand
_target_: hand_backend.ByHand
modes:
  none: made
lossy: true
options:
  recipe: [ort, ort_fused, ort_int8, ort_fused_int8, ort_static, ov, ov_static, torchao]
