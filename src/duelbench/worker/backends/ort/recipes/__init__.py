"""What ``options.recipe`` does to a float graph before ONNX Runtime's quantisers get it."""
