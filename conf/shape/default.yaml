# @package _global_
# Leaves batch and seq_len as config.yaml, or another preset, has them.
