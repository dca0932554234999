# PyTorch eager; TensorFlow inside tf.function.
name: none
