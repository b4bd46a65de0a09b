"""Slow storage: a FUSE mount or, on a kernel without FUSE, an HTTP server on loopback."""

import http.server
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def slow_storage(programs: Path, delay: float) -> Iterator[str]:
    """Yields a file or a URL, each read of which takes `delay` seconds."""
    with mounted(programs / "slow-fs", delay) as file:
        if file:
            yield str(file)
            return
    with served(delay) as url:
        yield url


@contextmanager
def mounted(program: Path, delay: float) -> Iterator[Path | None]:
    with tempfile.TemporaryDirectory() as folder:
        server = subprocess.Popen(
            [program, folder], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        try:
            file, deadline = Path(folder, "disk"), time.monotonic() + 5
            while not file.exists() and server.poll() is None:
                if time.monotonic() > deadline:
                    break
                time.sleep(0.05)
            if server.stdin and file.exists():
                server.stdin.write(f"delay-us {round(delay * 1e6)}\n".encode())
                server.stdin.flush()
            yield file if file.exists() else None
        finally:
            # It unmounts at the end of its input.
            with suppress(subprocess.TimeoutExpired):
                server.communicate(timeout=10)
            server.kill()


@contextmanager
def served(delay: float) -> Iterator[str]:
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            time.sleep(delay)
            with suppress(ConnectionError):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(bytes(65536))

        def log_message(self, *_: object) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        # This process starts the job, so stallscope would take it for a part of that.
        process = multiprocessing.get_context("fork").Process(
            target=server.serve_forever, daemon=True
        )
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            process.kill()
            process.join()
