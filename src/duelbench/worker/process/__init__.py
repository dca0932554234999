"""A worker as a process: its memory, cores and disks, its errors, and its helper processes."""
