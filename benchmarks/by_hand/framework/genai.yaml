name: genai
_target_: genai_backend.GenAIByHand
modes:
  none: made
lossy: true
options:
  precision: [fp32, int8, int4]
