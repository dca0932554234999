# @package _global_
# Leaves batch and seq_len at their defaults, or as another preset has them.
