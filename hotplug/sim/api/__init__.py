"""An API server for Nodes, pods, events, pools and the hold policy. kubectl can use it."""
