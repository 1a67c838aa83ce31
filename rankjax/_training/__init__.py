"""The loop that drives an optax optimiser, on autodiff or SPSA gradients."""
