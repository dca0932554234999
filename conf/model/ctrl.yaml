name: ctrl
source: Salesforce/ctrl
config:
  model_type: ctrl
  vocab_size: 246534
  n_embd: 1280
  n_layer: 48
  n_head: 16
  dff: 8192
  n_positions: 256
