"""sysfs, procfs, udev, cgroups and systemd, all through one sysroot."""
