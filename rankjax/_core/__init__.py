"""The bottom layer: ranks, keys, bounds and array helpers. It imports no other layer."""
