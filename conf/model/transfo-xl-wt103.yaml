name: transfo-xl-wt103
source: transfo-xl/transfo-xl-wt103
config:
  model_type: transfo-xl
  vocab_size: 267735
  cutoffs: [20000, 40000, 200000]
  d_model: 1024
  d_embed: 1024
  n_layer: 18
  n_head: 16
  d_head: 64
  d_inner: 4096
  mem_len: 1600
