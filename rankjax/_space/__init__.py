"""The parameter space: bounds, theta as a vector, coordinates and quantities."""
