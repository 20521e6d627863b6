"""A mock of Google Cloud Storage's XML API, which is the one that our libraries speak.

It has listings, ranges, uploads in parts and preconditions, but no authentication or quotas. As
on the real service, a put is made conditional by `x-goog-if-generation-match` alone.
"""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from email.utils import formatdate
from hashlib import md5
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote
from uuid import uuid4
from xml.sax.saxutils import escape

PAGE = 1000


class _Object(NamedTuple):
    content: bytes
    created: float
    etag: str


def _etag(content):
    return f'"{md5(content).hexdigest()}"'


def _xml(tag, *children, **fields):
    inner = "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in fields.items())
    return f"<{tag}>{inner}{''.join(children)}</{tag}>"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        path, _, query = self.path.partition("?")
        bucket, _, self.key = unquote(path).removeprefix("/").partition("/")
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            if bucket == "lakes":
                status, content, headers = getattr(self, self.command.lower())()
            else:
                status, content, headers = 404, _xml("Error", Code="NoSuchBucket"), {}
        content = content.encode() if isinstance(content, str) else content
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    def get(self):
        if not self.key:
            return 200, self.listing(), {}
        if not (found := self.server.objects.get(self.key)):
            return 404, _xml("Error", Code="NoSuchKey"), {}
        if self.headers.get("If-Match", found.etag) != found.etag:
            return 412, _xml("Error", Code="PreconditionFailed"), {}
        headers = {"ETag": found.etag, "Last-Modified": formatdate(found.created, usegmt=True)}
        if "Range" not in self.headers:
            return 200, found.content, headers
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        wanted = slice(int(first), int(last) + 1 if last else None) if first else None
        start, end, _ = (wanted or slice(-int(last), None)).indices(size := len(found.content))
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        return 206, found.content[start:end], headers

    head = get

    def put(self):
        if "uploadId" in self.query:
            self.server.uploads[self.query["uploadId"]][int(self.query["partNumber"])] = self.body
            return 200, "", {"ETag": _etag(self.body)}
        is_conditional = self.headers.get("x-goog-if-generation-match") == "0"
        if is_conditional and self.key in self.server.objects:
            return 412, _xml("Error", Code="PreconditionFailed"), {}
        return 200, "", {"ETag": self.keep(self.body)}

    def post(self):
        if "uploads" in self.query:
            self.server.uploads[upload := uuid4().hex] = {}
            return 200, _xml("InitiateMultipartUploadResult", UploadId=upload), {}
        parts = self.server.uploads.pop(self.query["uploadId"])
        etag = self.keep(b"".join(parts[number] for number in sorted(parts)))
        return 200, _xml("CompleteMultipartUploadResult", ETag=etag), {}

    def delete(self):
        return 204 if self.server.objects.pop(self.key, None) else 404, "", {}

    def keep(self, content):
        self.server.objects[self.key] = _Object(content, time.time(), _etag(content))
        return self.server.objects[self.key].etag

    def listing(self):
        prefix, entries = self.query.get("prefix", ""), {}
        after = self.query.get("continuation-token") or self.query.get("start-after", "")
        for key in sorted(k for k in self.server.objects if k.startswith(prefix) and k > after):
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in self.query:
                entries[_xml("CommonPrefixes", Prefix=f"{prefix}{folder}/")] = key
                continue
            found = self.server.objects[key]
            at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(found.created))
            size = len(found.content)
            entries[_xml("Contents", Key=key, Size=size, ETag=found.etag, LastModified=at)] = key
        page = list(entries)[:PAGE]
        more = {"NextContinuationToken": entries[page[-1]]} if len(entries) > PAGE else {}
        return _xml("ListBucketResult", *page, **more)

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def gcs_mock():
    """A new server with the bucket `lakes`, and the variables that reach it.

    It has a process of its own, so that no client can hold the GIL while it waits for a reply.
    """
    command = [sys.executable, "-P", __file__]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url = f"http://127.0.0.1:{int(process.stdout.readline())}"
            key = dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
            key |= {"gcs_base_url": url, "disable_oauth": True}  # so no token is asked for
            yield {"GOOGLE_BASE_URL": url, "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(key)}
        finally:
            process.kill()


if __name__ == "__main__":
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.objects, server.uploads, server.lock = {}, {}, Lock()
        print(server.server_port, flush=True)
        server.serve_forever()
