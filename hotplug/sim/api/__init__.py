"""An API server for one Node, its pods and events, and the hold policy."""
