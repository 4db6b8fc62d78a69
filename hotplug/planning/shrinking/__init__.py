"""A planned shrink."""
