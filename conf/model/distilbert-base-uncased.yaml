name: distilbert-base-uncased
source: distilbert/distilbert-base-uncased
config:
  model_type: distilbert
  vocab_size: 30522
  dim: 768
  n_layers: 6
  n_heads: 12
  hidden_dim: 3072
  max_position_embeddings: 512
