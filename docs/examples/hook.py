"""A health hook that lets a node go only while every replica is in sync.

Usage: hook.py HOST:PORT REPLICA_URL...
"""

import signal
import sys
from http import HTTPStatus
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen


def problem_of(replica: str) -> str | None:
    """Put your own test here. This one takes any 2xx answer to mean "in sync"."""
    try:
        with urlopen(replica, timeout=5):
            return None
    except (OSError, HTTPException) as error:
        return f"{replica}: {error}"


class Hook(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self) -> None:
        # The body is the NodeDisruption. Its nodes are in status.disruptedNodes.
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        problems = [problem for url in sys.argv[2:] if (problem := problem_of(url))]
        reason = "; ".join(problems).encode()
        self.send_response(HTTPStatus.CONFLICT if problems else HTTPStatus.OK)
        self.send_header("Content-Length", str(len(reason)))
        self.end_headers()
        self.wfile.write(reason)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    # A container's first process ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, lambda _signal, _frame: sys.exit())
    host, _, port = sys.argv[1].rpartition(":")
    ThreadingHTTPServer((host, int(port)), Hook).serve_forever()
