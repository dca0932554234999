# @package _global_
# Shows within a minute that both frameworks work.
defaults:
  - override /model: tiny-bert
seq_len: 16
measure:
  max_seconds: 1
hydra:
  sweeper:
    params:
      framework: torch,tf
      batch: 1,2
