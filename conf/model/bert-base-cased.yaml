name: bert-base-cased
source: google-bert/bert-base-cased
config:
  model_type: bert
  vocab_size: 28996
  hidden_size: 768
  num_hidden_layers: 12
  num_attention_heads: 12
  intermediate_size: 3072
  max_position_embeddings: 512
