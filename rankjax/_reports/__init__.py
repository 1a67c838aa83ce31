"""The top layer: whole analyses, and what people read of them."""
