import argparse
import os
from importlib import import_module

parser = argparse.ArgumentParser(
    "python -m benchmarks", description="Print phistar's timings as Markdown tables."
)
parser.add_argument(
    "suite", nargs="?", choices=["targets", "features", "gpu"], help="by default, features and targets"
)
parser.add_argument("--only", nargs="+", metavar="NAME", help="some of a suite's parts or features")
parser.add_argument(
    "--sizes", nargs="+", type=lambda text: int(float(text)), default=[10**k for k in range(3, 8)]
)
parser.add_argument("--limits", nargs="+", type=int, choices=[1, 2], default=[1, 2])
parser.add_argument("--device", default="gpu", help="for the gpu suite")
options = parser.parse_args()
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start-up would compile its imports
if options.suite == "gpu":  # before any thread starts
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

arguments = {
    "features": (sorted(options.sizes), options.limits, options.only),
    "targets": (options.only,),
    "gpu": (options.device,),
}
for suite in [options.suite] if options.suite else ["features", "targets"]:
    import_module(f"benchmarks.{suite}").run(*arguments[suite])
