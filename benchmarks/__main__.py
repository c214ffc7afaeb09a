"""The speed and memory targets: python -m benchmarks [NAME …]. docs/performance.md gives the method."""

import sys

from benchmarks import targets
from benchmarks.measuring import DATA, isolated

if __name__ == "__main__":
    print("Real photographs" if DATA.exists() else "No real photographs (DISSECTLIB_TEST_DATA): using the demo")
    for name in sys.argv[1:] or targets.ALL:
        print(f"{name}: {isolated(targets.ALL[name])}", flush=True)
