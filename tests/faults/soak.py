"""The soak: `python -m tests.faults --count 1000`."""

import argparse
import multiprocessing
import os
import time
import traceback
from collections import Counter

RULES = (
    "nothing is offered that the kubelet would take back",
    "a loss reaches the Node first",
    "no part leaves unprepared",
    "the Node is not raised while an unplug can happen",
    "the Node promises no more than the machine has",
    "no node is cordoned unasked",
    "no pod is evicted unasked",
    "nothing is brought online unasked",
    "a size is saved for the next start",
    "conditions checked under faults",
    "a host's memory is not promised twice",
    "a passing error of the API server fails nothing",
    "no limit gets a pod killed",
    "a failed read does not lower the Node",
)
"""A long soak must apply each at least once in every `_SCHEDULES_PER_USE` schedules, or it proves nothing."""
_SCHEDULES_PER_USE = 200


def attempt(job):
    from tests.faults import processes, resizing, schedule

    seed, options = job
    began = time.process_time()
    try:
        if options.resizing or (seed % 4 == 3 and not (options.real or options.no_fence)):
            trial = resizing.run(seed, patience=options.patience)
        else:
            run = (processes if options.real else schedule).run
            trial = run(seed, patience=options.patience, fence=not options.no_fence)
    except Exception:
        return Counter(), traceback.format_exc(limit=-1)
    tally = Counter({"writes judged": trial.referee.checked, "CPU seconds": time.process_time() - began})
    tally += trial.referee.applied
    return tally + trial.done + trial.referee.fence.tally + trial.referee.containers.tally, ""


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description="Run random fault schedules.")
    parser.add_argument("--seed", type=int, default=0, help="the first schedule's")
    parser.add_argument("--count", type=int, default=1, help="how many seeds, counting up")
    parser.add_argument("--repeat", type=int, default=1, help="runs of each, as threads interleave anew")
    parser.add_argument("--real", action="store_true", help="a real daemon, and real SIGKILL")
    parser.add_argument("--resizing", action="store_true", help="only those with resizes; else every fourth")
    parser.add_argument("--no-fence", action="store_true", help="with `fence: false`, which loses pods")
    parser.add_argument("--jobs", type=int, default=3, help="schedules at once; each mostly waits")
    parser.add_argument("--patience", type=float, default=30, help="seconds allowed for converging")
    parser.add_argument("--stop", action="store_true", help="end at the first failure")
    options = parser.parse_args()
    os.environ |= {"GRPC_VERBOSITY": "NONE", "GRPC_ENABLE_FORK_SUPPORT": "false"}

    seeds = range(options.seed, options.seed + options.count)
    jobs = [(seed, options) for seed in seeds for _ in range(options.repeat)]
    began, tally, ran, failed = time.monotonic(), Counter(), 0, 0
    # The threads of a killed daemon never end, so a worker is replaced now and then.
    pool = multiprocessing.get_context("spawn").Pool(options.jobs, maxtasksperchild=25)
    for counts, failure in (pool.imap if options.jobs > 1 else map)(attempt, jobs):
        tally, ran, failed = tally + counts, ran + 1, failed + bool(failure)
        if failure or ran % 100 == 0:
            print(failure or f"{ran} schedules, {failed} failed", flush=True)
        if failure and options.stop:
            break
    pool.terminate()
    print(", ".join(f"{name}: {count:.0f}" for name, count in sorted(tally.items())))
    print(f"{failed} of {ran} schedules failed, in {time.monotonic() - began:.0f} s")
    is_usual = not (options.real or options.no_fence or options.resizing or options.repeat > 1)
    unused = [rule for rule in RULES if is_usual and tally[rule] < ran // _SCHEDULES_PER_USE]
    for rule in unused:
        print(f"too seldom applied: {rule}")
    return bool(failed or unused)
