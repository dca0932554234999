"""All that the driver and a worker share, so that no file of the driver imports ``worker``."""
