"""What a checkpoint's files say about its model, in any framework."""
