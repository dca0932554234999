# tf.function(jit_compile=True), once per shape.
name: xla
