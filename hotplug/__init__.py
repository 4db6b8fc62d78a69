"""Resize a running Kubernetes node without restarting its kubelet."""

__version__ = "0.1.0"
