"""`truedraw compact`: JSON Lines to day-partitioned Parquet, and the erasure of users from it."""
