name: tiny-bert
source: null
config:
  model_type: bert
  vocab_size: 1000
  hidden_size: 64
  num_hidden_layers: 2
  num_attention_heads: 2
  intermediate_size: 256
  max_position_embeddings: 512
