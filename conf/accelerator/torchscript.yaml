# torch.jit.trace, once per shape.
name: torchscript
