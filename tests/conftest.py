import os
import sys

# Hundreds of tests start hotplug as a process. With no bytecode to reuse, each would compile all of it anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
