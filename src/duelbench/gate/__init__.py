"""``gate`` and ``compare``: judge whether the new side is slower than the old one."""
