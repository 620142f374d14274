"""Removes what log shippers add around JSON rows. This runs before parsing, so it is independent of the layout."""
