"""What ResizePools mean for their nodes, and what their status says."""
