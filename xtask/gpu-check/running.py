"""Starts a workload, and reads the truth from its log."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from session import Session

# torch.compile takes this long on a slow CPU.
START_SECONDS = 150
# By then the prefetched batches have run out.
FIRST_STEPS = 6
WAVES = ("wave", "work", "spin")


class Running:
    def __init__(self, pid: int, log: Path) -> None:
        self.pid, self.log = pid, log

    def lines(self) -> list[list[float]]:
        whole = self.log.read_text().split("\n")[:-1]
        return [[float(word) for word in line.split()] for line in whole]

    def steps_per_s(self, seconds: float) -> float:
        """Over the last so many seconds of its steps."""
        ends = [line[0] for line in self.lines()]
        ends = [end for end in ends if end >= ends[-1] - seconds]
        return (len(ends) - 1) / (ends[-1] - ends[0])


@contextmanager
def running(
    session: Session, name: str, *arguments: str, profiles: bool = False
) -> Iterator[Running]:
    """Yields it once it has taken a few steps."""
    stem = session.folder / name.replace(" ", "-")
    log, output = Path(f"{stem}.steps"), Path(f"{stem}.output")
    log.touch()
    deadline = time.monotonic() + session.left(START_SECONDS)
    with output.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("workload.py"), log, *arguments],
            env=os.environ | {"PROFILE": "1" if profiles else ""},
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        workload = Running(process.pid, log)
        while len(workload.lines()) < (1 if arguments[0] in WAVES else FIRST_STEPS):
            if process.poll() is not None:
                raise RuntimeError(output.read_text())
            if time.monotonic() > deadline:
                raise TimeoutError("it took no step")
            time.sleep(0.1)
        yield workload
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
