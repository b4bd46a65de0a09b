"""The parts of the check. Each compares what stallscope says with what happened."""

import itertools
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

from nvml import utilization_samples
from running import Running, running
from session import Session
from storage import slow_storage

# stallscope's own targets.
STALL_WITHIN = 0.08
STEPS_WITHIN = 0.03
LAUNCHES_WITHIN = 0.15
BYTES_WITHIN = 0.02
SLOWDOWN = 0.01
# A trace cuts a wave at two places that are only roughly known.
DUTY_WITHIN = 0.08
# With two workers, a read of this many steps stalls a job by 60%.
READ_STEPS = 5
FAMILIES = ["cuda_launches", "cuda_copies", "cuda_waits"]


def doctor(session: Session) -> None:
    with session.attempt("nvidia-smi"):
        details = subprocess.check_output(["nvidia-smi", "-q"], timeout=60)
        (session.folder / "nvidia-smi.txt").write_bytes(details)
    findings = session.stallscope("doctor", "--format=json")
    (session.folder / "doctor.json").write_text(findings)
    for check in json.loads(findings)["checks"]:
        session.note(check["name"], f"{check['status']}: {check['finding']}")


def samples(session: Session) -> None:
    """NVML under square waves of known duty, and the SM activity of a spin and of work."""
    for duty in (0.2, 0.5, 0.8):
        name = f"duty {duty}"
        with session.attempt(name), running(session, name, "wave", str(duty)) as wave:
            with session.attempt(f"{name}: utilization"):
                gpu = session.trace(name, wave.pid, "--cuda=off")["gpus"][0]
                session.compare(
                    f"{name}: utilization", gpu["utilization"], duty, DUTY_WITHIN
                )
            raw_samples(session, name)
    for kind, low, high in (("spin", 0, 0.25), ("work", 0.5, 1)):
        with session.attempt(kind), running(session, kind, kind) as workload:
            gpu = session.trace(kind, workload.pid, "--cuda=off")["gpus"][0]
            session.compare(f"{kind}: utilization", gpu["utilization"], 1, DUTY_WITHIN)
            middle, half = (low + high) / 2, (high - low) / 2
            session.compare(f"{kind}: SM activity", gpu["sm_activity"], middle, half)


def raw_samples(session: Session, name: str) -> None:
    time.sleep(session.seconds / 2)
    found = utilization_samples()
    clocks = f"# unix {time.time()} monotonic {time.monotonic()}\nat_us,percent\n"
    rows = "".join(f"{at_us},{percent}\n" for at_us, percent in found)
    (session.folder / f"{name.replace(' ', '-')}.csv").write_text(clocks + rows)
    pairs = itertools.pairwise(sorted(found))
    gaps_ms = [(later - earlier) // 1000 for (earlier, _), (later, _) in pairs] or [0]
    spread = f"{statistics.median_low(gaps_ms)}, {max(gaps_ms)}"
    session.note(f"{name}: usual and longest gap in the buffer, ms", spread)


def untraced_steps_per_s(session: Session, workload: Running) -> float:
    time.sleep(session.left(session.seconds))
    return workload.steps_per_s(session.seconds)


def verdicts(session: Session, variant: str) -> None:
    """From memory and then from slow storage. The truth is the ratio of their speeds."""
    name = f"{variant} from memory"
    with running(session, name, variant, "memory") as workload:
        fastest = untraced_steps_per_s(session, workload)
        with session.attempt(name):
            verdict(session, name, workload, fastest)
    name = f"{variant} from slow storage"
    with (
        slow_storage(session.programs, READ_STEPS / fastest) as source,
        running(session, name, variant, source) as workload,
    ):
        verdict(session, name, workload, fastest)


def verdict(session: Session, name: str, workload: Running, fastest: float) -> None:
    job = first_job(session.trace(name, workload.pid))
    per_s = workload.steps_per_s(session.seconds)
    found, truth = job["verdict"]["data_stall"], max(1 - per_s / fastest, 0)
    session.compare(f"{name}: data_stall", found, truth, STALL_WITHIN)
    found = job["steps"] and job["steps"]["per_s"]
    session.compare(f"{name}: steps a second", found, per_s, STEPS_WITHIN * per_s)
    session.note(f"{name}: cause", job["verdict"]["cause"])


def first_job(summary: Any) -> Any:
    if not summary["jobs"]:
        raise RuntimeError(f"no job was found: {summary['quality']['notes']}")
    return summary["jobs"][0]


def each(*variants: str) -> Callable[[Session], None]:
    def part(session: Session) -> None:
        for variant in variants:
            with session.attempt(variant):
                verdicts(session, variant)

    return part


def counts(session: Session) -> None:
    """The probes' counts against torch.profiler's."""
    for variant in ("pageable", "launches"):
        with (
            session.attempt(variant),
            running(session, variant, variant, "memory", profiles=True) as workload,
        ):
            summary = session.trace(variant, workload.pid)
            cuda = first_job(summary)["ranks"][0]["cuda"]
            if cuda is None:
                raise RuntimeError(f"no calls: {summary['quality']['notes']}")
            per_s = workload.steps_per_s(session.seconds)
            _, launches, copied = workload.lines()[-1]
            for field, truth, within in (
                ("launches_per_s", launches * per_s, LAUNCHES_WITHIN),
                ("h2d_bytes_per_s", copied * per_s, BYTES_WITHIN),
            ):
                what = f"{variant}: {field}"
                session.compare(what, cuda[field], truth, within * truth)


def cost(session: Session) -> None:
    """The step time of a job that its launches limit, with each family of probes on."""
    with running(session, "launches", "launches", "memory") as workload:
        before = untraced_steps_per_s(session, workload)
        for kept in ([], *([family] for family in FAMILIES), FAMILIES):
            name = "+".join(kept) or "no CUDA probes"
            with session.attempt(name):
                disable = ",".join(sorted(set(FAMILIES) - set(kept)))
                session.trace(name, workload.pid, disable=disable)
                traced = workload.steps_per_s(session.seconds)
                after = untraced_steps_per_s(session, workload)
                slowdown, noise = (before + after) / 2 / traced - 1, after / before - 1
                within = max(SLOWDOWN, abs(noise))
                session.compare(f"{name}: slowdown", max(slowdown, 0), 0, within)
                before = after


PARTS: dict[str, Callable[[Session], None]] = {
    "doctor": doctor,
    "samples": samples,
    "loaders": each("pageable", "pinned"),
    "queues": each("ahead", "resnet", "graph", "ddp"),
    "counts": counts,
    "cost": cost,
    "frameworks": each("fsdp", "jax", "compiled"),
}
