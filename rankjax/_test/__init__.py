"""The rank test: its public face, the work behind one rank, and how that work is called."""
