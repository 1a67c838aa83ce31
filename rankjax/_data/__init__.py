"""Data as users hold it, and the one data set type that it becomes."""
