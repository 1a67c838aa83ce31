"""The reference variables."""
