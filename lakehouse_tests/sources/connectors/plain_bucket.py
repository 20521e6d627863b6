"""An S3 server that keeps keys exactly as they are given, as AWS does and SeaweedFS does not."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

PAGE = 3
_FOLDER = "<CommonPrefixes><Prefix>{}</Prefix></CommonPrefixes>"
_ENTRY = (
    "<Contents><Key>{}</Key><Size>{}</Size><ETag>&quot;1&quot;</ETag>"
    "<LastModified>2011-03-01T12:00:00.000Z</LastModified></Contents>"
)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        key, options = unquote(path).removeprefix("/bucket").removeprefix("/"), parse_qsl(query)
        if "list-type" in dict(options):
            return self.answer(200, self.listing(dict(options)))
        if key in self.server.objects:
            return self.answer(200, self.server.objects[key])
        return self.answer(404, b"")

    do_HEAD = do_GET

    def listing(self, options):
        objects, start = self.server.objects, int(options.get("continuation-token", 0))
        prefix = options.get("prefix", "")
        keys = sorted(key for key in objects if key.startswith(prefix))
        entries = {}
        for key in keys:
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            is_folder = slash and "delimiter" in options
            entry = _ENTRY.format(escape(key), len(objects[key]))
            entries[_FOLDER.format(escape(f"{prefix}{folder}/")) if is_folder else entry] = None
        parts = list(entries)[start : start + PAGE]
        if start + PAGE < len(entries):
            parts.append(f"<NextContinuationToken>{start + PAGE}</NextContinuationToken>")
        return f"<ListBucketResult>{''.join(parts)}</ListBucketResult>".encode()

    def answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", '"1"')
        self.send_header("Last-Modified", "Tue, 01 Mar 2011 12:00:00 GMT")
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


@contextmanager
def plain_bucket(objects):
    """Serve a dictionary of bytes as `s3://bucket`, and yield the variables that reach it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.objects = objects
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield {
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
                "AWS_ACCESS_KEY_ID": "test",
                "AWS_SECRET_ACCESS_KEY": "test-secret",
                "AWS_REGION": "us-east-1",
            }
        finally:
            server.shutdown()
