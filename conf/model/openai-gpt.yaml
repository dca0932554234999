name: openai-gpt
source: openai-community/openai-gpt
config:
  model_type: openai-gpt
  vocab_size: 40478
  n_embd: 768
  n_layer: 12
  n_head: 12
  n_positions: 512
