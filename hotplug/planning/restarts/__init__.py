"""Restarting the kubelet, and repairing what would keep it from starting."""
