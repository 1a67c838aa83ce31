"""The searches for starts, estimates, pieces and ends. They run in NumPy, on the host."""
