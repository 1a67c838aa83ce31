"""Adapters for simulators, and the one way in which they are run."""
