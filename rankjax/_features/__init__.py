"""Features of a data set, their whitening, and how theta moves them."""
