name: xlm-mlm-en-2048
source: FacebookAI/xlm-mlm-en-2048
config:
  model_type: xlm
  vocab_size: 30145
  emb_dim: 2048
  n_layers: 12
  n_heads: 16
  max_position_embeddings: 512
