name: xlnet-base-cased
source: xlnet/xlnet-base-cased
config:
  model_type: xlnet
  vocab_size: 32000
  d_model: 768
  n_layer: 12
  n_head: 12
  d_inner: 3072
