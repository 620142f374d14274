"""`truedraw plan`: how much to explore, and for how long."""
