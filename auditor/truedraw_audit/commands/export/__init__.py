"""`truedraw export`: joined impressions or requests as Parquet."""
