"""Small training jobs whose costly line is known. They need only the standard library of 3.9.

Usage: stacks.py GPUS LOADER WORK [ARGUMENT]. The tests find each line by its comment.
"""

import ctypes
import hashlib
import mmap
import multiprocessing
import os
import queue
import socket
import sys
import threading
import time
from pathlib import Path

KERNEL_S = 0.01
BATCH_S = 0.03
GPUS, LOADER, WORK, ARGUMENT = [*sys.argv[1:], ""][:4]


def decode(seconds=BATCH_S):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(20_000))  # decode


def nothing():
    pass


def read():
    with open(os.open(ARGUMENT, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as disk:
        disk.readinto(mmap.mmap(-1, 4096))  # read


def download():
    with socket.create_connection(("127.0.0.1", int(ARGUMENT))) as peer:
        peer.sendall(b"GET / HTTP/1.1\r\n\r\n")
        peer.recv(1 << 16)  # download


def nap():
    time.sleep(BATCH_S)  # nap


def contend():
    for _ in range(6):
        time.sleep(0.0002)  # contend


def hog():
    while True:
        sum(range(20_000))  # hog


def bystander():
    while True:
        hashlib.pbkdf2_hmac("sha1", b"", b"", 20_000)
        time.sleep(0.01)


def hostile():
    decode.__code__ = decode.__code__.replace(
        co_filename="x" * 3000 + "\x1b]0;owned\x07\n<b>.py"
    )
    decode()


def deep(depth=30):
    """As deep as a DataLoader worker's stack. 128 of these almost keep up with the GPU."""
    return deep(depth - 1) if depth else time.sleep(1.5)


def corrupt(how):
    """Sleeps for good, in a frame that only a reader from outside will trip over."""

    def victim():
        time.sleep(3600)

    code = victim.__code__
    if how == "pointer":
        # The second word of a thread's state points to the next one.
        ctypes.pythonapi.PyThreadState_Get.restype = ctypes.POINTER(ctypes.c_size_t)
        ctypes.pythonapi.PyThreadState_Get()[1] = 8
    else:
        # Its name comes to lie in a page that has to be read from a disk that takes too long.
        with open(how, "rb") as disk:
            page = mmap.mmap(disk.fileno(), 4096, access=mmap.ACCESS_COPY)
        words = (ctypes.c_size_t * (type(code).__basicsize__ // 8)).from_address(
            id(code)
        )
        place = list(words).index(id(code.co_filename))
        words[place] = ctypes.addressof(ctypes.c_char.from_buffer(page))
    victim()


def in_thread(target, *arguments):
    threading.Thread(target=target, args=arguments, daemon=True).start()


def work(batches, count):
    for _ in range(count):
        globals()[WORK]()
        batches.put(0)


def from_threads():
    batches = queue.Queue(2)
    in_thread(work, batches, sys.maxsize)
    in_thread(hog if WORK == "contend" else nothing)
    while True:
        yield batches.get()


def from_processes(method, workers=1, count=sys.maxsize):
    context = multiprocessing.get_context(method)
    while True:
        batches = context.Queue(2)
        for _ in range(workers):
            context.Process(target=work, args=(batches, count), daemon=True).start()
        in_thread(bystander if ARGUMENT == "bystander" else nothing)
        for _ in range(count):
            yield batches.get(timeout=60)


def inline():
    while True:
        yield globals()[WORK]()


def train(batches):
    Path(GPUS, f"context-0-{os.getpid()}").write_text(str(30 << 30))
    kernels = os.open(f"{GPUS}/busy-0", os.O_WRONLY | os.O_CREAT)
    for _ in batches:
        start = time.monotonic_ns()
        time.sleep(KERNEL_S)
        os.write(kernels, f"{start} {time.monotonic_ns()}\n".encode())


if __name__ == "__main__":
    if WORK == "decode" and ARGUMENT not in ("", "bystander"):
        multiprocessing.get_context("fork").Process(
            target=corrupt, args=(ARGUMENT,)
        ).start()
    loaders = {
        "fork": lambda: from_processes("fork"),
        "epochs": lambda: from_processes("spawn", count=20),
        "many": lambda: from_processes("fork", workers=128),
        "threads": from_threads,
        "inline": inline,
    }
    train(loaders[LOADER]())
