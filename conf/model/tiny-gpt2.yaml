name: tiny-gpt2
source: null
config:
  model_type: gpt2
  vocab_size: 1000
  n_embd: 64
  n_layer: 2
  n_head: 2
  n_positions: 1024
  bos_token_id: 0
  eos_token_id: 0
