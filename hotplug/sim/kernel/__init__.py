"""What the kernel would do: sysfs, procfs, cgroups and uevents."""
