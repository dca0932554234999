name: gpt2
source: openai-community/gpt2
config:
  model_type: gpt2
  vocab_size: 50257
  n_embd: 768
  n_layer: 12
  n_head: 12
  n_positions: 1024
