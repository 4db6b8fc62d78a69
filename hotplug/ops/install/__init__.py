"""Putting hotplug on a node and in a cluster, and taking it off again."""
