"""The bottom layer: ranks, keys, programs, compilation, devices and array helpers."""
