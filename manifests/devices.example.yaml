# Rules for `hotplug devices`. Copy to /etc/hotplug/devices.yaml, and check with `hotplug devices list`.
version: 1

devices:
  # By udev properties, as `udevadm info /dev/ttyUSB0` prints them. All must match.
  - resource: example.com/serial
    udev:
      SUBSYSTEM: tty
      ID_VENDOR_ID: "0403"
    container_path: /dev/modem

  # By path. A link under by-id keeps its meaning when the kernel numbers its disks anew.
  - resource: example.com/scratch-disk
    path: /dev/disk/by-id/virtio-scratch?

  # Up to 20 containers share the one device.
  - resource: example.com/fuse
    path: /dev/fuse
    count: 20

slots:
  # Of the pods that ask for example.com/startup, one for every two CPUs may be starting at once.
  - resource: example.com/startup
    per_cpu: 0.5
    deadline: 5m
