"""`hotplug autoscale`: watch the cluster, and resize nodes as `planning.autoscaling` decides."""
