"""Two gloo ranks on two network namespaces, with no variable that names a rank.

Usage: unshare --net python two_hosts.py GPUS. This process is rank 0, and has the
simulated GPU. Both end once standard input does.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import torch


def address(rank):
    script = f"ip address add 192.0.2.{rank + 1}/24 dev host{rank}"
    script += f"; ip link set host{rank} up; ip link set lo up"
    subprocess.run(script, shell=True, check=True)


def main(gpus):
    subprocess.run(
        "ip link add host0 type veth peer name host1", shell=True, check=True
    )
    (has_left, left), (was_moved, moved) = os.pipe(), os.pipe()
    child = os.fork()
    rank = 0 if child else 1
    if rank == 1:
        os.unshare(os.CLONE_NEWNET)
        os.write(left, b".")
        os.read(was_moved, 1)
    else:
        os.read(has_left, 1)
        subprocess.run(f"ip link set host1 netns {child}", shell=True, check=True)
        os.write(moved, b".")
        Path(gpus, f"context-0-{os.getpid()}").write_text(str(30 << 30))
    address(rank)
    os.environ["GLOO_SOCKET_IFNAME"] = f"host{rank}"
    meeting = f"file://{gpus}/meeting"
    torch.distributed.init_process_group("gloo", meeting, world_size=2, rank=rank)
    torch.distributed.barrier()
    if rank == 0:
        Path(gpus, "busy-0").write_text(f"0 1\n{time.monotonic_ns()} {1 << 62}\n")
    sys.stdin.read()
    if rank == 0:
        os.wait()
    os._exit(0)


main(sys.argv[1])
