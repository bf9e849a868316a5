"""Graph to plan, one pass a file. It takes a plain `Target`, never a device."""
