"""bulkfence beside its peers: `python -m benchmarks --help`."""

import sys
from pathlib import Path

# The servers and the Ray cluster are the tests' own.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
