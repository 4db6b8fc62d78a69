"""Resize a node from anywhere, through the API server and its hypervisor. `operation` is the way in."""
