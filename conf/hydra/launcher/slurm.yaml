# A whole node for each heat, with all its memory. A sweep on CUDA also asks for a GPU.
defaults:
  - submitit_slurm
timeout_min: 720
additional_parameters:
  exclusive: true
  mem: 0
