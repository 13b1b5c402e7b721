"""Print the benchmark tables. Arguments keep only the suites whose names contain one of them."""

import importlib
import sys
import warnings
from itertools import chain

from benchmarks import resources, timing

MODULES = (
    "tall sql aggregates tables models absorbing families expressions paths wide untuned busy gpu"
)


def wanted(name):
    return len(sys.argv) == 1 or any(word in name for word in sys.argv[1:])


warnings.filterwarnings("ignore", module="sklearn")  # it often stops short; the checks decide
warnings.filterwarnings("ignore", ".* singleton fixed effect")
print(timing.HEADER)
for name in MODULES.split():
    for suite in importlib.import_module(f"benchmarks.{name}").SUITES:
        for case in suite() if wanted(f"{name}.{suite.__name__}") else ():
            print(timing.measure(case), flush=True)
if wanted("resources"):
    print(f"\n{resources.HEADER}")
    for row in chain(resources.rows(), importlib.import_module("benchmarks.families").rows()):
        print(f"| {row} |", flush=True)
