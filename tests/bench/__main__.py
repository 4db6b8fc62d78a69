"""Measure each target beside its baseline. docs/explanation/performance.md has the methods and figures."""

import argparse
import fcntl
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.bench import (
    autoscale_scale,
    autoscale_week,
    commands,
    containers,
    device_rows,
    files,
    finished_pods,
    idle,
    lab_autoscale,
    lab_busy,
    lab_policy,
    lab_pool,
    lab_raises,
    lab_resize,
    lab_use,
    latency,
    product,
    resize_command,
    resizes,
)
from tests.bench.results import ROOT, describe_host, save
from tests.e2e.machine import RUN, Machine, Variant
from tests.e2e.plugin import prepare

TIMED = {
    "containers": containers.measure,
    "latency": latency.measure,
    "resizes": resizes.measure,
    "resize-command": resize_command.measure,
    "finished-pods": finished_pods.measure,
    "devices": device_rows.measure,
    "files": files.measure,
    "autoscale-scale": lambda _: autoscale_scale.measure(),
    "autoscale-week": lambda _: autoscale_week.measure(),
}
WAITING = ("idle", "balloon")
LAB = {"lab-raises": lab_raises.measure, "lab-resize": lab_resize.measure, "lab-policy": lab_policy.measure}
LAB["lab-autoscale"] = lab_autoscale.measure
LAB["lab-use"] = lab_use.measure
LAB["lab-pool"] = lab_pool.measure
LAB["lab-busy"] = lab_busy.measure
LAB["lab-witness"] = lab_raises.measure_chart
VARIANTS = {
    "lab-autoscale": lab_autoscale.VARIANT,
    "lab-use": lab_use.VARIANT,
    "lab-pool": lab_autoscale.VARIANT,
    "lab-busy": lab_busy.VARIANT,
    "lab-witness": lab_raises.CHART_VARIANT,
}
NAMES = (*LAB, "commands", *TIMED, *WAITING)


class Run:
    def __init__(self, names):
        self.names, self.results, self.errors = names, {}, {}

    def attempt(self, name, measure):
        """One that breaks fails the run, but does not cost the others their results."""
        if name in self.names:
            print(f"{time.strftime('%X')} {name}", file=sys.stderr, flush=True)
            try:
                self.results[name] = measure()
            except Exception as error:
                traceback.print_exc()
                self.errors[name] = repr(error)[:500]

    def on_simulator(self):
        spawn = multiprocessing.get_context("spawn")
        with (
            tempfile.TemporaryDirectory(prefix="hotplug-bench-") as folder,
            spawn.Manager() as shared,
            ProcessPoolExecutor(len(WAITING), mp_context=spawn) as pool,
        ):
            programs = product.install(Path(folder))
            # Its target is no ratio, so it must not share the host with the nodes that are started next.
            self.attempt("commands", partial(commands.measure, programs))

            def start(watch):
                """In a process of its own. Returns once it has set its node up, or failed to."""
                ready = shared.Event()
                future = pool.submit(watch, programs, ready.set)
                future.add_done_callback(lambda _: ready.set())
                return future, ready

            started = {}
            if "balloon" in self.names:
                started["balloon"] = start(idle.balloon)
            if "idle" in self.names:
                started["idle"] = start(idle.watch)
            for _, ready in started.values():
                ready.wait()
            for name, measure in TIMED.items():
                self.attempt(name, partial(measure, programs))
            self.attempt("idle", lambda: idle.idle_rows(started["idle"][0].result()))
            self.attempt("balloon", lambda: started["balloon"][0].result())

    def on_lab(self, raises):
        measures = LAB | {name: partial(LAB[name], count=raises) for name in ("lab-raises", "lab-witness")}
        with open(f"{RUN.parent}.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            keep = os.environ.get("NODELAB_KEEP") == "1" or (RUN / "variant").exists()
            try:
                for name, measure in measures.items():
                    self.attempt(name, lambda m=measure, n=name: m(prepare(**VARIANTS.get(n, {}))))
            finally:
                if not keep:
                    Machine(Variant()).nodelab("down")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=NAMES, default=NAMES, metavar="NAME", help=", ".join(NAMES)
    )
    parser.add_argument("--no-lab", action="store_true", help="leave out the real node, which needs root")
    parser.add_argument(
        "--output", type=Path, default=ROOT / "build/bench", metavar="DIR", help="build/bench"
    )
    parser.add_argument(
        "--raises",
        type=int,
        default=lab_raises.RAISES,
        metavar="N",
        help="for lab-raises and lab-witness: %(default)s",
    )
    options = parser.parse_args()
    if not 1 <= options.raises <= lab_raises.MOST_RAISES:
        parser.error(f"--raises must be from 1 to {lab_raises.MOST_RAISES}.")
    names = [name for name in NAMES if name in options.only and not (options.no_lab and name in LAB)]
    if not names:
        parser.error("--no-lab leaves nothing of --only to run.")
    if LAB.keys() & names and os.geteuid():
        parser.error("the real node needs root. Run as root, or give --no-lab.")
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"{options.output}: {error.strerror}. Give another --output.")

    run, host = Run(names), describe_host()
    if set(names) - LAB.keys():
        run.on_simulator()
    if LAB.keys() & names:
        run.on_lab(options.raises)
    results = {name: run.results[name] for name in names if name in run.results}
    print(save(options.output, host, results, run.errors))
    if "containers" in results:
        (options.output / "containers.svg").write_text(containers.picture(results["containers"]))
    missed = sum(not row.met for rows in results.values() for row in rows)
    print(f"Targets missed: {missed}. Benchmarks that failed: {len(run.errors)}. Saved in {options.output}.")
    return bool(missed or run.errors)


if __name__ == "__main__":
    sys.exit(main())
