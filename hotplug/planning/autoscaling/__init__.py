"""Which node grows for a waiting pod, and which gives capacity back. `plan.py` is the way in."""
