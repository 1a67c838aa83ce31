"""One interface for traced and host simulators, and the adapters that lead to it."""
