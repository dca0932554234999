# A decoder that every generating framework has, and that runs in milliseconds. It has no checkpoint.
name: tiny-llama
source: null
config:
  model_type: llama
  vocab_size: 1000
  hidden_size: 64
  intermediate_size: 128
  num_hidden_layers: 2
  num_attention_heads: 2
