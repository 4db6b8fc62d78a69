"""The optional kubelet device plugin. It is a process of its own: the resize daemon never imports it."""
