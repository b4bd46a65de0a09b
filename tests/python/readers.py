"""The ways in which the jobs of jobs.py read a sample."""

import http.client
import mmap
import os
import random
import time

FILES = 4000


class Reader:
    """Opens a source, and reads one part of a sample at a time."""

    def __init__(self, job, source):
        self.job, self.path = job, source.path
        self.buffer = mmap.mmap(-1, job.read_bytes)
        self.read = getattr(self, f"read_{source.kind}")
        if source.kind == "http":
            self.server = http.client.HTTPConnection(source.path, timeout=60)
        elif source.kind != "files":
            direct = os.O_DIRECT if source.kind == "direct" else 0
            self.file = os.open(source.path, os.O_RDONLY | direct)
            self.parts = os.lseek(self.file, 0, os.SEEK_END) // job.read_bytes
            if not job.reads_ahead:
                os.posix_fadvise(self.file, 0, 0, os.POSIX_FADV_RANDOM)
        if source.kind == "mapped":
            size = self.parts * job.read_bytes
            self.mapping = mmap.mmap(self.file, size, prot=mmap.PROT_READ)
            if not job.reads_ahead:
                self.mapping.madvise(mmap.MADV_RANDOM)

    def read_direct(self, part):
        os.preadv(self.file, [self.buffer], part % self.parts * self.job.read_bytes)

    read_buffered = read_direct

    def read_mapped(self, part):
        self.buffer[0] = self.mapping[part % self.parts * self.job.read_bytes]

    def read_files(self, part):
        file = os.open(f"{self.path}/{part % FILES}", os.O_RDONLY)
        os.readv(file, [self.buffer])
        os.close(file)

    def read_http(self, part):
        while True:
            self.server.request("GET", f"/{part}")
            response = self.server.getresponse()
            if response.read() and response.status == 200:
                return
            time.sleep(random.uniform(0.2, 0.4))


def load_weights(weights):
    """Touches every sixteenth page of a mapped file."""
    with open(weights.path, "rb", buffering=0) as file:
        if weights.are_read_first:
            file.read(weights.pages << 16)
        mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    mapping.madvise(mmap.MADV_RANDOM)
    for page in range(weights.pages):
        mapping[page << 16]
