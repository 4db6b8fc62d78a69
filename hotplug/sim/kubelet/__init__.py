"""A kubelet that measures the machine once, as the real one does."""
