config:
  model_type: scripted
