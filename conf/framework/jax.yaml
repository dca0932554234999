name: jax
_target_: duelbench.worker.backends.kerashub.on_jax.JaxBackend
modes:  # accelerator: what it runs as
  none: jit
  eager: eager
  xla: jit
