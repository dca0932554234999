"""``tune``: search the setups of one model, confirm the best, and decide among them."""
