"""Convert Arrow columns of any type to ids, numbers, timestamps and objects, with a mask of the invalid values."""
