"""Imports one family of loaders, and forks a job for each line of JSON on standard input.

It prints each job's PID.
"""

import gc
import importlib
import json
import os
import signal
import sys
from types import SimpleNamespace

# A job that the benchmark could not end must not spin for ever.
LIFETIME_S = 120


def launch(family, job):
    os.setpgid(0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.alarm(LIFETIME_S)
    log = os.open(f"{job.scratch}/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ["TMPDIR"] = job.scratch
    # So that a larger machine runs the same experiment.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    # In a process of its own, so that the job inherits none of its threads.
    if os.fork() == 0:
        family.write(job)
        sys.exit()
    if os.wait()[1] == 0:
        getattr(family, job.loader)(job)


def main():
    family = importlib.import_module(f"loaders.{sys.argv[1]}")
    # A full collection of the imports would stop each new process for a tenth of a second.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        pid = os.fork()
        if pid == 0:
            launch(family, SimpleNamespace(**json.loads(line)))
            return
        print(pid, flush=True)


if __name__ == "__main__":
    main()
