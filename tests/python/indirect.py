"""Jobs whose waits reach the trainer indirectly, on a simulated GPU.

Usage: indirect.py JOB GPUS_FOLDER PLACE. PLACE is a slow mount, a socket or an address.
"""

import asyncio
import ctypes
import http.client
import itertools
import mmap
import multiprocessing
import os
import platform
import queue
import random
import select
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

STEP_S = 0.02
_, JOB, GPUS, PLACE = sys.argv


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def train(batches, gpu=0, spins=False):
    Path(GPUS, f"context-{gpu}-{os.getpid()}").write_text(str(30 << 30))
    kernels = os.open(f"{GPUS}/busy-{gpu}", os.O_WRONLY | os.O_CREAT)
    for _ in batches:
        start = time.monotonic_ns()
        os.write(kernels, f"{start} {start + int(STEP_S * 1e9)}\n".encode())
        while spins and time.monotonic_ns() < start + STEP_S * 1e9:
            pass
        if not spins:
            time.sleep(STEP_S)


def read(count):
    with open(f"{PLACE}/disk", "rb", buffering=0) as file:
        for _ in range(count):
            file.read(4096)


def background(function):
    threading.Thread(target=function, daemon=True).start()


def prefetched(load, workers, batches=None):
    """Threads, unless `batches` is a queue between processes."""
    start = multiprocessing.Process if batches else threading.Thread
    batches = batches or queue.Queue(2 * workers)

    def work():
        while True:
            load()
            batches.put(True)

    for _ in range(workers):
        start(target=work, daemon=True).start()
    return batches


def train_on(load, workers=1, **options):
    train(iter(prefetched(load, workers).get, None), **options)


def every(steps, action):
    for step in itertools.count(1):
        yield
        if step % steps == 0:
            action()


def lock():
    guard = threading.Lock()

    def load():
        with guard:
            read(5)

    train_on(load, 4)


def daemon():
    def load():
        with socket.socket(socket.AF_UNIX) as server:
            server.connect(PLACE)
            server.recv(1)

    train_on(load)


def upload():
    def put():
        server = http.client.HTTPConnection(PLACE, timeout=60)
        server.request("PUT", "/", body)
        server.getresponse().read()

    body, pool = bytes(32 << 20), ThreadPoolExecutor(1)
    train(every(20, lambda: pool.submit(put).result()))


def sendfile():
    def copy():
        with open(f"{PLACE}/disk", "r+b") as target:
            os.sendfile(target.fileno(), source, 0, 2 << 20)

    source = os.memfd_create("weights")
    os.write(source, bytes(2 << 20))
    train(every(15, copy))


def msync():
    def save():
        for offset in range(0, len(mapping), 1 << 16):
            mapping[offset] = 1
            mapping.flush(offset, 4096)

    mapping = mmap.mmap(os.open(f"{PLACE}/cached", os.O_RDWR), 2 << 20)
    train(every(15, save))


def retries():
    def load():
        while True:
            server = http.client.HTTPConnection(PLACE, timeout=60)
            server.request("GET", "/limited")
            response = server.getresponse()
            if response.read() and response.status == 200:
                return
            time.sleep(random.uniform(0.2, 0.4))

    train_on(load, 2)


def curl():
    def batches():
        while True:
            command = ["curl", "-s", "--noproxy", "*", f"http://{PLACE}/late"]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as shard:
                while shard.stdout.read(32 << 10):
                    yield

    shards = batches()
    work = multiprocessing.Queue(8)
    train(iter(prefetched(lambda: next(shards), 1, work).get, None))


def event_loop():
    async def get():
        reader, writer = await asyncio.open_connection(*PLACE.split(":"))
        writer.write(b"GET /late HTTP/1.0\r\n\r\n")
        await reader.read()
        writer.close()

    async def get_several():
        await asyncio.gather(*(get() for _ in range(2)))

    loop = asyncio.new_event_loop()
    background(loop.run_forever)
    train_on(lambda: asyncio.run_coroutine_threadsafe(get_several(), loop).result())


def mild():
    def load():
        read(3)
        compute(0.011)

    train(iter(prefetched(load, 2, multiprocessing.Queue(4)).get, None))


def ranks(load):
    """Two ranks that meet over TCP after each step. The second one calls `load`."""

    def steps(peer, batches):
        for _ in batches:
            yield
            peer.sendall(bytes(4096))
            peer.recv(4096, socket.MSG_WAITALL)

    listener = socket.create_server(("127.0.0.1", 0))
    if os.fork() == 0:
        peer = listener.accept()[0]
        train(steps(peer, iter(load, False)), gpu=1)
    if os.fork() == 0:
        peer = socket.create_connection(listener.getsockname())
        train(steps(peer, itertools.count()))
    os.wait()


def slow_rank():
    ranks(lambda: read(3))


def busy_rank():
    ranks(lambda: compute(0.04))


def uninterruptible():
    # membarrier waits for a grace period.
    number = 283 if platform.machine() == "aarch64" else 324
    call = ctypes.CDLL(None).syscall
    train(every(1, lambda: [call(number, 1, 0, 0) for _ in range(4)]))


def slow_start():
    with open(f"{PLACE}/cached", "rb") as file:
        weights = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    weights.madvise(mmap.MADV_RANDOM)
    for page in range(200):
        weights[page << 16]
    train(range(125))
    time.sleep(0.7)


def pidfd():
    with subprocess.Popen(["sleep", "1.5"]) as child:
        poll = select.poll()
        poll.register(os.pidfd_open(child.pid))
        poll.poll()


def polling_trainer():
    def batches():
        while True:
            while ready.empty():
                time.sleep(0.002)
            yield ready.get()

    ready = prefetched(lambda: read(5), 1)
    train(batches(), spins=True)


def polling_worker():
    def load():
        while downloaded.empty():
            time.sleep(0.007)
        downloaded.get()

    downloaded = prefetched(lambda: read(5), 1)
    train_on(load)


def logger():
    """A thread on a timer shares Python's lock with the others, and must not tie them to the clock."""

    def log():
        while True:
            time.sleep(0.01)
            compute(0.001)

    background(log)
    train_on(lambda: read(10), 2)


def storm():
    def bounce(source, target):
        while os.write(target, os.read(source, 1)):
            pass

    pipes = [os.pipe() for _ in range(8)]
    os.write(pipes[0][1], b"x")
    if os.fork() == 0:
        for one, other in itertools.pairwise([*pipes, pipes[0]]):
            threading.Thread(target=bounce, args=[one[0], other[1]]).start()
        return
    train_on(lambda: read(5))


def no_gpu():
    batches = prefetched(lambda: read(10), 2, multiprocessing.Queue(4))
    train(iter(batches.get, None), spins=True)


globals()[JOB]()
