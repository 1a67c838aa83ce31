"""The peers, each in the best form that we know for it. They are imported only when run."""
