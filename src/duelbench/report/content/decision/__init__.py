"""What a report says of a tune's decision, and of the races that led to it."""
