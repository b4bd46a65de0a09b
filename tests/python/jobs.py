"""Real PyTorch jobs of many shapes, on simulated GPUs.

Each line of standard input is a job in JSON, as tests/src/job.rs writes it. The job
is forked, so that torch is imported once, and its PID is printed.
"""

import contextlib
import itertools
import json
import multiprocessing
import os
import queue
import random
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import torch
from cuda_doubles import Cuda
from readers import Reader, load_weights

FOR_EVER = 1 << 30
LOCK, LOCAL = threading.Lock(), threading.local()


def compute(milliseconds):
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        pass


class Samples(torch.utils.data.Dataset):
    def __init__(self, job, rank):
        self.job, self.rank, self.pool = job, rank, None
        # Tensors cost CPU time, for which many ranks would queue on a few cores.
        self.is_raw = job.cuda and job.ranks > 1

    def __len__(self):
        return FOR_EVER

    def source(self):
        job, worker = self.job, torch.utils.data.get_worker_info()
        is_spared = job.only_rank not in (None, self.rank) or (
            job.only_worker is not None and job.only_worker != worker.id
        )
        return job.memory if is_spared else job.source

    def late_reads(self, index):
        job, cuda = self.job, self.job.cuda
        if not cuda or not cuda.late_every:
            return 0
        period = job.batch * cuda.late_every
        is_its_turn = index % (period * job.ranks) == period * self.rank
        return cuda.late_reads if is_its_turn else 0

    def read(self, index):
        job = self.job
        if not hasattr(LOCAL, "reader"):
            LOCAL.reader, LOCAL.samples = Reader(job, self.source()), itertools.count()
            LOCAL.in_order = itertools.count(random.randrange(FOR_EVER))
        if next(LOCAL.samples) % job.samples_a_read:
            return
        draw = random.Random(index % job.samples)
        first = draw.randrange(FOR_EVER)
        with LOCK if job.reads_under_lock else contextlib.nullcontext():
            for part in range(draw.randint(*job.reads) + self.late_reads(index)):
                LOCAL.reader.read(
                    next(LOCAL.in_order) if job.reads_in_order else first + part
                )

    def decode(self, index):
        compute(self.job.decode_ms)
        for _ in range(self.job.tensor_operations):
            torch.ones(1 << 19).mul_(2)
        sample = index.to_bytes(16, "little")
        return sample if self.is_raw else torch.tensor(list(sample))

    def __getitem__(self, index):
        self.read(index)
        return self.decode(index)

    def __getitems__(self, indices):
        if self.job.reads_in_flight == 1:
            return [self[index] for index in indices]
        self.pool = self.pool or ThreadPoolExecutor(self.job.reads_in_flight)
        list(self.pool.map(self.read, indices))
        return [self.decode(index) for index in indices]

    def start_worker(self, _):
        torch.set_num_threads(self.job.worker_threads)


def in_workers(job, samples):
    epochs = job.epochs
    loader = torch.utils.data.DataLoader(
        samples,
        job.batch,
        num_workers=job.workers,
        sampler=range(epochs.steps * job.batch if epochs else FOR_EVER),
        prefetch_factor=job.prefetch,
        worker_init_fn=samples.start_worker,
        multiprocessing_context="spawn" if epochs else None,
        persistent_workers=bool(epochs and epochs.keep_workers),
    )
    while True:
        yield from loader


def threaded(job, samples):
    """Loader threads inside the rank, as DALI and tf.data have them."""
    batches = queue.Queue(2 * job.workers)

    def load(worker):
        for first in range(worker * job.batch, FOR_EVER, job.workers * job.batch):
            batches.put(torch.stack([samples[first + i] for i in range(job.batch)]))

    for worker in range(job.workers):
        threading.Thread(target=load, args=[worker], daemon=True).start()
    while True:
        yield batches.get()


def doze(seconds):
    while True:
        time.sleep(seconds)


def write_checkpoint(checkpoint):
    with open(checkpoint.path, "r+b", buffering=0) as file:
        file.writelines(bytes(65536) for _ in range(checkpoint.writes))


def train_with_cuda(job, rank):
    os.environ["NVML_DOUBLE_DIR"] = job.gpus
    gpu, model = Cuda(job.cuda_doubles, rank, job.ranks), torch.nn.Linear(16, 4)
    for batch in in_workers(job, Samples(job, rank)):
        gpu.copy(job.cuda.copy_bytes, job.cuda.is_pinned)
        compute(job.host_ms)
        gpu.launch(job.step_ms, job.cuda.launches)
        if job.ranks > 1:
            gpu.all_reduce()
        else:
            model(batch.float()).sum().backward()
        if not job.cuda.runs_ahead:
            gpu.synchronize()


def train(job, rank, barrier):
    if job.has_groups:
        os.setpgid(0, 0)
    if job.cuda:
        train_with_cuda(job, rank)
    Path(job.gpus, f"context-{rank}-{os.getpid()}").write_text(str(30 << 30))
    kernels = os.open(f"{job.gpus}/busy-{rank}", os.O_WRONLY | os.O_CREAT)
    # A rank that waits for the others in a collective keeps its GPU busy.
    is_spinning = job.only_rank not in (None, rank)
    if is_spinning:
        os.write(kernels, f"0 {1 << 63}\n".encode())
    for index in range(job.idle_threads):
        threading.Thread(target=doze, args=[0.1 + index], daemon=True).start()
    samples, model = Samples(job, rank), torch.nn.Linear(16, 4)
    batches = (threaded if job.threaded else in_workers)(job, samples)
    background, saving = ThreadPoolExecutor(1), None
    for step, batch in enumerate(batches, 1):
        model(batch.float()).sum().backward()
        compute(job.host_ms)
        start = time.monotonic_ns()
        end = start + int(job.step_ms * 1e6)
        if not is_spinning:
            os.write(kernels, f"{start} {end}\n".encode())
        while (left := end - time.monotonic_ns()) > 0:
            if not job.spins:
                time.sleep(left / 1e9)
        if job.ranks > 1:
            barrier.wait()
        if job.checkpoint and step % job.checkpoint.every == 0:
            if saving:
                saving.result()
            if job.saves_in_background:
                saving = background.submit(write_checkpoint, job.checkpoint)
            else:
                write_checkpoint(job.checkpoint)


def launch(job):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if job.cgroup:
        Path(job.cgroup, "cgroup.procs").write_text(str(os.getpid()))
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job.cpus])
    if job.weights:
        while not Path(job.gpus, "go").exists():
            time.sleep(0.01)
        load_weights(job.weights)
    barrier = multiprocessing.Barrier(job.ranks)
    if job.ranks == 1:
        train(job, 0, barrier)
    for rank in range(job.ranks):
        if os.fork() == 0:
            train(job, rank, barrier)
    os.wait()


def main():
    warnings.filterwarnings("ignore", "This DataLoader will create")
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        job = json.loads(line, object_hook=lambda fields: SimpleNamespace(**fields))
        pid = os.fork()
        if pid == 0:
            os.setsid()
            launch(job)
            return
        print(pid, flush=True)


if __name__ == "__main__":
    main()
