"""The kubelet's process, configuration and checkpoints."""
