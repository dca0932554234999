# @package _global_
batch: 1
seq_len: 128
