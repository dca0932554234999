"""The values that every part shares: keys, cells, inputs, results and their records."""
