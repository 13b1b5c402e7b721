"""Print the benchmark tables. Arguments keep only the suites whose names contain one of them."""

import sys
import warnings

from benchmarks import expressions, gpu, paths, resources, sql, tables, tall, timing, untuned


def wanted(name):
    return len(sys.argv) == 1 or any(word in name for word in sys.argv[1:])


warnings.filterwarnings("ignore", module="sklearn")  # it often stops short; the checks decide
print(timing.HEADER)
for module in (tall, sql, tables, expressions, paths, untuned, gpu):
    for suite in module.SUITES:
        for case in suite() if wanted(f"{module.__name__}.{suite.__name__}") else ():
            print(timing.measure(case), flush=True)
if wanted("resources"):
    print(f"\n{resources.HEADER}")
    for row in resources.rows():
        print(f"| {row} |", flush=True)
