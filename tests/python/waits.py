"""Waits on storage outside plain reads and writes.

Usage: waits.py KIND SOURCE TARGET TIMES. It writes the seconds that it slept to TIMES.
"""

import mmap
import os
import sys
import time
from pathlib import Path

_, KIND, SOURCE, TARGET, TIMES = sys.argv
BLOCK = 1 << 16


def splice():
    source, target = os.open(SOURCE, os.O_RDONLY), os.open(TARGET, os.O_WRONLY)
    pipe_out, pipe_in = os.pipe()
    for _ in range(8):
        os.splice(pipe_out, target, os.splice(source, pipe_in, BLOCK))


def copy_file_range():
    source, target = os.open(SOURCE, os.O_RDONLY), os.open(TARGET, os.O_WRONLY)
    for _ in range(8):
        os.copy_file_range(source, target, BLOCK)


def dirty_pages():
    target, end = os.open(TARGET, os.O_WRONLY), time.monotonic() + 1.5
    while time.monotonic() < end:
        os.write(target, bytes(BLOCK))


def shared_pages():
    """Reads one page of SOURCE, and then waits for the pages of TARGET that its child reads."""
    files = [os.open(path, os.O_RDONLY) for path in (SOURCE, TARGET)]
    first, shared = (mmap.mmap(file, 1 << 24, prot=mmap.PROT_READ) for file in files)
    for mapping in (first, shared):
        mapping.madvise(mmap.MADV_RANDOM)
    first[0]
    child = os.fork()
    for page in range(8):
        if child:
            time.sleep(0.04)
        shared[page << 20]
    if not child:
        os._exit(0)
    os.wait()


def in_turn():
    """The kernel gives each file the descriptor and the address of the one just closed."""
    page = mmap.mmap(-1, BLOCK)
    for path in [SOURCE, TARGET] * 10:
        file = os.open(path, os.O_RDONLY | os.O_DIRECT)
        os.readv(file, [page])
        os.close(file)


start = time.monotonic() - time.thread_time()
globals()[KIND]()
Path(TIMES).write_text(str(time.monotonic() - time.thread_time() - start))
