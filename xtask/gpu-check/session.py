"""The state of one part: its files, its rows of the table, and its time."""

import json
import shutil
import subprocess
import tarfile
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# Leaves time to stop a job and pack the files within 8 minutes.
PART_SECONDS = 440


class Session:
    def __init__(self, name: str, out: Path, programs: Path, seconds: float) -> None:
        out.mkdir(parents=True, exist_ok=True)
        self.name, self.out, self.seconds = name, out, seconds
        self.programs = programs.resolve()
        self.folder = Path(tempfile.mkdtemp(prefix="gpu-check-"))
        self.deadline = time.monotonic() + PART_SECONDS
        self.problems = 0

    def __enter__(self) -> "Session":
        self.write(f"{self.name.upper():<52}{'found':>12}{'truth':>12}")
        return self

    def __exit__(self, *_: object) -> None:
        with tarfile.open(self.out / f"{self.name}.tar.gz", "w:gz") as archive:
            archive.add(self.folder, self.name)
        shutil.rmtree(self.folder)

    def left(self, most: float) -> float:
        """How long something may take."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError("the part has run out of time")
        return min(most, left)

    def write(self, line: str) -> None:
        print(line, flush=True)
        with (self.out / "table.txt").open("a") as table:
            print(line, file=table)

    def compare(
        self, what: str, found: float | None, truth: float, within: float
    ) -> None:
        is_close = found is not None and abs(found - truth) <= within
        self.problems += not is_close
        shown = "-" if found is None else f"{found:.4g}"
        outcome = "ok" if is_close else f"MISSED by over {within:.2g}"
        self.write(f"  {what:<50}{shown:>12}{truth:>12.4g}  {outcome}")

    def note(self, what: str, found: object) -> None:
        self.write(f"  {what:<50}{found!s:>12}")

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """A GPU is scarce, so one failure must not cost the other results."""
        try:
            yield
        except Exception as error:
            self.problems += 1
            reason = (str(error).strip().splitlines() or [type(error).__name__])[-1]
            self.write(f"  {what:<50}FAILED: {reason}")
            with (self.folder / "errors.txt").open("a") as log:
                traceback.print_exc(file=log)

    def stallscope(self, *arguments: str, disable: str = "") -> str:
        done = subprocess.run(
            ["env", f"STALLSCOPE_DISABLE={disable}", str(self.programs / "stallscope")]
            + list(arguments),
            capture_output=True,
            text=True,
            timeout=self.left(self.seconds + 60),
            check=False,
        )
        if done.returncode != 0 and not done.stdout:
            raise RuntimeError(done.stderr)
        return done.stdout

    def trace(self, name: str, pid: int, *options: str, disable: str = "") -> Any:
        stem = self.folder / name.replace(" ", "-")
        summary = self.stallscope(
            *["trace", "--format=json", f"--pid={pid}", *options],
            f"--duration={round(1000 * self.seconds)}ms",
            f"--record={stem}.jsonl.zst",
            disable=disable,
        )
        Path(f"{stem}.json").write_text(summary)
        return json.loads(summary)
