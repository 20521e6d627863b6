"""Between a client and the tests' own S3 server: it counts requests, and can spoil them."""

import time
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        fault = self.server.fault(self)
        if fault:
            self.server.fired.append(fault)
        if isinstance(fault, int):
            return self.answer(fault, {"ETag": '"0"'}, b"")
        if fault in ("stall", "arrive late"):
            time.sleep(0.7)  # longer than an impatient client waits
        if fault in ("hang up", "stall"):
            self.close_connection = True
            return None
        if fault == "hang":
            return self.rfile.read(1)  # until the client gives up
        connection = HTTPConnection(self.server.target)
        connection.request(self.command, self.path, body, dict(self.headers))
        reply = connection.getresponse()
        content = reply.read()
        if fault == "lose the reply":
            return self.answer(503, {}, b"")
        if fault == "deny what was done":  # a status that no client retries
            return self.answer(403, {}, b"")
        return self.answer(reply.status, dict(reply.getheaders()), content)

    def answer(self, status, headers, content):
        self.send_response_only(status)
        headers.pop("Transfer-Encoding", None)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *arguments):
        pass


@contextmanager
def proxy(endpoint):
    """Set `fault` to a function of a request, which gives a status or the name of a fault.

    `fired` lists the faults that requests have met.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.target, server.requests, server.fault = urlsplit(endpoint).netloc, [], lambda _: None
        server.fired = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
