"""How a machine reaches a size. `plan.py` is the way in."""
