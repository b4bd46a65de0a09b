"""A user's process that does all that a trace can name. Usage: FILE PORT [SOCKET]

With SOCKET it reads only when a client there asks, as a reader daemon does.
"""

import mmap
import os
import socket
import sys
import time
from pathlib import Path

path, port, *listen = sys.argv[1:]
data, block = os.open(path, os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4096)
peer = socket.create_connection(("127.0.0.1", int(port)))
answers = peer.makefile("rb")


def marker_function():
    os.preadv(data, [block], 0)
    peer.sendall(b"GET / HTTP/1.1\r\n\r\n")
    while answers.readline().strip():
        pass
    answers.read(32 << 10)


Path("/proc/self/comm").write_text("marker-name")
if listen:
    server = socket.create_server(listen[0], family=socket.AF_UNIX)
    os.chmod(listen[0], 0o777)
    client, _ = server.accept()
    while client.recv(1):
        marker_function()
        client.send(b"x")
else:
    context = Path(os.environ["NVML_DOUBLE_DIR"], f"context-0-{os.getpid()}")
    context.write_text(str(30 << 30))
    while True:
        marker_function()
        time.sleep(0.005)
