"""What `hotplug resize` decides: the range, the rounding, the refusals and the parts."""
