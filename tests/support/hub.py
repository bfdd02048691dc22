"""Fixtures for a made-up model hub."""

import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.models import TinyModel

CUT_BYTES = 3_000_000


@pytest.fixture
def repository(tmp_path):
    """The files of `us/tiny`: a split model."""
    TinyModel().write(tmp_path / "tiny-Q4_0.gguf", split_max_tensors=12)
    return {path.name: path.read_bytes() for path in tmp_path.glob("*.gguf")} | {"mmproj-Q4_0.gguf": b"vision"}


@pytest.fixture
def sent():
    """The length of each body that the hub has sent."""
    return []


@pytest.fixture
def hub(tmp_path, repository, sent):
    """A stand-in for the hub on loopback. While the file `cut` exists, it hangs up in a long download."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.rpartition("/")[2]
            listing = [{"type": "file", "path": p, "size": len(data), "oid": p} for p, data in repository.items()]
            is_known = "/us/tiny/" in self.path
            body = repository.get(name) or json.dumps(listing if is_known else {"error": "Not found"}).encode()
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                body = body[int(span[1]) : int(span[2]) + 1]
            self.send_response(206 if span else 200 if is_known else 404)
            headers = {
                "X-Repo-Commit": "a" * 40,
                "ETag": hashlib.sha256(body).hexdigest(),
                "Content-Length": len(body),
                "X-Error-Code": "RepoNotFound",
            }
            for header, value in headers.items():
                self.send_header(header, value)
            self.end_headers()
            return body

        def do_GET(self):
            body = self.do_HEAD()
            is_cut = (tmp_path / "cut").exists() and self.path.endswith(".gguf") and len(body) > CUT_BYTES
            sent.append(self.wfile.write(body[:CUT_BYTES] if is_cut else body))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield os.environ | {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0"}
        server.shutdown()
