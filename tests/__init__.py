"""Keys are fixed. Each statistical check states how often a correct library would fail it."""
