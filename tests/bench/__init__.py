"""The benchmarks. Run them with `python -m tests.bench`."""

import os

# Before gRPC is imported: the simulator's would log every connection that a killed daemon leaves.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "false")
