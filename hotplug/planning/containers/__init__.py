"""Each container's OOM score and limits."""
