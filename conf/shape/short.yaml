# @package _global_
hydra:
  sweeper:
    params:
      batch: 1,4
      seq_len: 8,64
