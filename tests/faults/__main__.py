import sys

from tests.faults.soak import main

sys.exit(main())
