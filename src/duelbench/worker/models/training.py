"""AdamW's settings, the same in every framework. Every weight decays; nothing is clipped."""

LEARNING_RATE = 5e-5
BETAS = (0.9, 0.999)
EPSILON = 1e-8
WEIGHT_DECAY = 0.01
#: For a precision that scales its loss. It is low enough that no early step overflows, since a
#: skipped update would look fast.
LOSS_SCALE = 128.0
