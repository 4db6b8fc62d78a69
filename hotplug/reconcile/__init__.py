"""One pass: observe, plan, apply."""
