"""The rank test, and the one place where the m data sets are treated alike."""
