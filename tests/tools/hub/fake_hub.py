"""A Hugging Face hub on loopback, with one repository whose weights are in Xet storage."""

import hashlib
import http.server
import json
import random
import threading

CHUNK_BYTES = 1 << 16
WEIGHTS = "diffusion_pytorch_model.safetensors"
FILES = {"config.json": b"{}", WEIGHTS: random.Random(0).randbytes(16 * CHUNK_BYTES)}


def xorb(data):
    """Xet's container: chunks, each behind a version, a size, no compression and the size again."""
    size = CHUNK_BYTES.to_bytes(3, "little")
    starts = range(0, len(data), CHUNK_BYTES)
    return b"".join(b"\0" + size + b"\0" + size + data[at : at + CHUNK_BYTES] for at in starts)


class FakeHub(http.server.ThreadingHTTPServer):
    """`faults` maps a word of a path to a status, or to "garbage", "cut" or "stall".

    If it has a `token`, it is gated: it lists its files to all, and gives them only for that.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commit = "1" * 40
        self.files = dict(FILES)
        self.faults = {}
        self.token = None
        self.stalled = threading.Event()
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reconstruction(self):
        """Two halves, so that the second can fail after the first is written."""
        half = len(self.server.files[WEIGHTS]) // 2
        chunks = dict(start=0, end=half // CHUNK_BYTES)
        stored = dict(start=0, end=half + 8 * chunks["end"] - 1)
        names = {"first": "cd" * 32, "second": "ef" * 32}
        return dict(
            offset_into_first_range=0,
            terms=[dict(hash=key, unpacked_length=half, range=chunks) for key in names.values()],
            fetch_info={
                key: [dict(range=chunks, url=f"{self.server.url}/xorb/{name}", url_range=stored)]
                for name, key in names.items()
            },
        )

    def answer(self):
        hub, name = self.server, self.path.rpartition("/")[2]
        start = int(self.headers.get("Range", "=0-").partition("=")[2].partition("-")[0])
        if self.path.startswith("/api/models/org/name"):
            siblings = [dict(rfilename=file) for file in hub.files]
            return 200, {}, json.dumps(dict(id="org/name", sha=hub.commit, siblings=siblings))
        if self.path == "/token":
            token = {"Cas-Url": hub.url, "Access-Token": "t", "Token-Expiration": 2**32}
            return 200, {f"X-Xet-{key}": value for key, value in token.items()}, ""
        if self.path.startswith("/v1/reconstructions/"):
            return (416, {}, "") if start else (200, {}, json.dumps(self.reconstruction()))
        if self.path.startswith("/xorb/"):
            data = hub.files[WEIGHTS]
            half = len(data) // 2
            return 206, {}, xorb(data[:half] if name == "first" else data[half:])
        if not self.path.startswith("/org/name/resolve/"):
            return 404, {}, ""
        sent = self.headers.get("Authorization")
        if hub.token and sent != f"Bearer {hub.token}":
            return 403 if sent else 401, {"X-Error-Code": "GatedRepo"}, ""
        name = self.path.split("/", 5)[5]
        digest = hashlib.sha256(hub.files[name]).hexdigest()
        headers = {"X-Repo-Commit": hub.commit, "ETag": digest}
        if name == WEIGHTS:
            # The client downloads nothing whose Xet hash its cache knows.
            headers |= {"X-Xet-Hash": digest, "X-Xet-Refresh-Route": f"{hub.url}/token"}
        if start:
            size = len(hub.files[name])
            headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
        return 206 if start else 200, headers, hub.files[name][start:]

    def do_GET(self):
        status, headers, body = self.answer()
        fault = next((f for word, f in self.server.faults.items() if word in self.path), None)
        if isinstance(fault, int):
            status, body = fault, ""
        elif fault == "garbage":
            body = "[1]"
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        self.wfile.write(body[: len(body) // 2] if fault in ("cut", "stall") else body)
        if fault == "stall":
            self.server.stalled.set()
            self.server.closing.wait(60)

    do_HEAD = do_GET
