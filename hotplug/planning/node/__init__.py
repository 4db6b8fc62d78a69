"""The Node and kubepods: what to write, in which order, and what to report."""
