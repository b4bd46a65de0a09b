"""The servers of indirect.py. Each is slow until the file FAST exists, and prints its address.

Usage: servers.py http FAST, or servers.py daemon FAST SLOW_MOUNT.
"""

import http.server
import socket
import sys
import time
from pathlib import Path

FAST = Path(sys.argv[2])
REQUESTS_A_SECOND = 15


def delay(seconds):
    if not FAST.exists():
        time.sleep(seconds)


class Store(http.server.BaseHTTPRequestHandler):
    allowance, refilled = 0.0, time.monotonic()

    def answer(self, status, size):
        self.send_response(status)
        self.send_header("Content-Length", str(size))
        self.end_headers()
        if self.path == "/late":
            delay(0.6)
        self.wfile.write(bytes(size))

    def do_GET(self):
        if self.path == "/late":
            return self.answer(200, 25 << 15)
        time.sleep(0.002)
        now = time.monotonic()
        earned = (now - Store.refilled) * REQUESTS_A_SECOND
        Store.allowance, Store.refilled = min(Store.allowance + earned, 6), now
        if Store.allowance < 1 and not FAST.exists():
            return self.answer(503, 100)
        Store.allowance -= 1
        return self.answer(200, 32 << 10)

    def do_PUT(self):
        for _ in range(int(self.headers["Content-Length"]) >> 20):
            self.rfile.read(1 << 20)
            delay(0.015)
        self.answer(200, 0)

    def log_message(self, *_):
        pass


def serve_http():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Store)
    print("{}:{}".format(*server.server_address), flush=True)
    server.serve_forever()


def serve_daemon():
    path = FAST.with_name("socket")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen()
    print(path, flush=True)
    with open(f"{sys.argv[3]}/disk", "rb", buffering=0) as file:
        while True:
            with listener.accept()[0] as client:
                for _ in range(5):
                    file.read(4096)
                client.send(b"x")


globals()[f"serve_{sys.argv[1]}"]()
