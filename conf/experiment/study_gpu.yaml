# @package _global_
# The same grid on CUDA.
defaults:
  - study
  - override /device: cuda
