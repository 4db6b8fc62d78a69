"""Waking, retries, health and metrics."""
