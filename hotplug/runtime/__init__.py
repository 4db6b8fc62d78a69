"""Containers, through the CRI and their cgroups."""
