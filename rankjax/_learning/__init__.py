"""What is learned once, from simulations all over the bounds. It never sees the observed values."""
