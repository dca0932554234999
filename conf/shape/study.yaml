# @package _global_
# The 24 shapes of the 2019 study.
hydra:
  sweeper:
    params:
      batch: 1,2,4,8
      seq_len: 8,64,128,256,512,1024
