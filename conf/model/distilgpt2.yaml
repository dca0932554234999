name: distilgpt2
source: distilbert/distilgpt2
config:
  model_type: gpt2
  vocab_size: 50257
  n_embd: 768
  n_layer: 6
  n_head: 12
  n_positions: 1024
