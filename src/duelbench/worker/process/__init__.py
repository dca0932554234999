"""A worker's process: the requests that it answers, and the processes that it starts."""
