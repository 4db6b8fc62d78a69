"""The containers' loop: snapshot, plan, execute, and repeat. Start at `reconciler`."""
