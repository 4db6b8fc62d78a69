"""Frozen values, settings and the kubelet's arithmetic."""
