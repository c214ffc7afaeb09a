"""The speed and memory targets: python -m benchmarks [NAME …]. docs/performance.md gives the method."""

import sys

from benchmarks import (
    assessing,
    browser,
    cheap,
    decisions,
    families,
    findings,
    interactive,
    naming,
    papers,
    targets,
    workbook,
)
from benchmarks.measuring import DATA, isolated

TARGETS = interactive.ALL | assessing.ALL | browser.ALL | cheap.ALL | targets.ALL | workbook.ALL
ALL = TARGETS | decisions.ALL | findings.ALL | naming.ALL | papers.ALL | {"families": families.families}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(ALL):
        sys.exit(f"There is no benchmark {unknown.pop()!r}. There are: {', '.join(ALL)}.")
    print("Real photographs" if DATA.exists() else "No real photographs (DISSECTLIB_TEST_DATA): using the demo")
    for name in sys.argv[1:] or TARGETS:
        print(f"{name}: {isolated(ALL[name])}", flush=True)
