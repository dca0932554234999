# torch.compile with static shapes, once per shape.
name: compile
