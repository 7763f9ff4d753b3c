"""Loopback servers that imitate the Met's API, its image host and its catalogue on the Hub."""

import contextlib
import csv
import functools
import gzip
import hashlib
import io
import json
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.factories import create_image, encode_image

CATALOG_REPO_ID = "metmuseum/openaccess"
CATALOG_COMMIT = "c0ffee" * 6 + "0123"
CATALOG_COLUMNS = (
    "objectID",
    "isPublicDomain",
    "primaryImage",
    "primaryImageSmall",
    "title",
    "objectName",
    "department",
    "classification",
    "artistDisplayName",
    "objectDate",
    "period",
    "medium",
    "dimensions",
    "culture",
    "objectURL",
)
# Requoting this query changes it, which invalidates the signature.
SIGNED_QUERY = "signature=a%2Fb%7E"

_HTML_ERROR_PAGE = b"<!DOCTYPE html><html><body>Request unsuccessful.</body></html>"
_CONTENT_TYPES_BY_FIRST_BYTE = {b"<": "text/html", b"{": "application/json"}
# By department ID: the name in the department list, and the name in object records.
_DEPARTMENTS = {
    1: ("American Decorative Arts", "The American Wing"),
    6: ("Asian Art", "Asian Art"),
    11: ("European Paintings", "European Paintings"),
}
# For each image field of a record: the directory in its URL, and the image size in pixels.
_IMAGE_VARIANTS = {
    "primaryImage": ("original", (160, 120)),
    "primaryImageSmall": ("web-large", (96, 72)),
}


class Request(NamedTuple):
    host: str
    path: str
    query: str
    time: float
    user_agent: str
    is_health_check: bool


class Response(NamedTuple):
    status: int
    body: bytes = _HTML_ERROR_PAGE
    headers: dict | None = None

    @classmethod
    def from_json(cls, content, status=200):
        return cls(status, json.dumps(content).encode())

    @classmethod
    def from_redirect(cls, location, headers=None):
        return cls(302, b"", {"Location": location, **(headers or {})})

    def send_to(self, handler):
        headers = {
            "Content-Type": _CONTENT_TYPES_BY_FIRST_BYTE.get(self.body[:1], "image/jpeg"),
            "Content-Length": len(self.body),
            **(self.headers or {}),
        }
        handler.send_response(self.status)
        for name, value in headers.items():
            handler.send_header(name, str(value))
        handler.end_headers()
        if handler.command != "HEAD":
            handler.wfile.write(self.body)


class StreamedResponse(NamedTuple):
    """A 200 response that sends `chunks`, sleeps `delay` seconds after each, and disconnects."""

    chunks: list[bytes]
    delay: float = 0
    content_length: int | None = None

    def send_to(self, handler):
        handler.send_response(200)
        handler.send_header("Connection", "close")
        if self.content_length is not None:
            handler.send_header("Content-Length", str(self.content_length))
        handler.end_headers()
        for chunk in self.chunks:
            handler.wfile.write(chunk)
            time.sleep(self.delay)


MISSING_REPOSITORY_RESPONSE = Response.from_json({"error": "Invalid username or password."}, 401)


class _RequestHandler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        request = Request(
            host=self.server.host,
            path=unquote(url.path),
            query=url.query,
            time=time.monotonic(),
            user_agent=self.headers["User-Agent"],
            is_health_check=self.headers["Cache-Control"] == "no-cache",
        )
        with contextlib.suppress(ConnectionError):
            self.server.met.handle_request(request).send_to(self)

    def do_HEAD(self):
        self.do_GET()

    def do_CONNECT(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, met, host):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.met = met
        self.host = host

    def handle_error(self, *_):
        pass  # Clients that time out or are killed disconnect in the middle of a request.


class FakeMet:
    """The hosts `api`, `images`, `hub` and `storage`, each on a separate port.

    Attributes:
        root_urls: The URL of each host.
        records: The API's record of each object, by ID.
        images: The bytes or the file of each image, by URL path.
        stale_catalog_fields: By object ID, fields in which the catalogue differs from the API.
        catalog_columns: The columns of the catalogue.
        catalog_path: The catalogue's path in the Hub repository, or None if that is deleted.
        override_response: Takes a `Request`, and returns a response to send instead of the normal
            one, or None.
        latency: Seconds to wait before each response.
        log: Every `Request` received, in order.
    """

    def __init__(self):
        self.records = {}
        self.images = {}
        self.stale_catalog_fields = {}
        self.catalog_columns = list(CATALOG_COLUMNS)
        self.catalog_path = "openaccess.csv.gz"
        self.override_response = lambda request: None
        self.latency = 0
        self.request_log = []
        self._servers = []
        self._handlers = {
            "api": self._serve_api,
            "images": self._serve_image,
            "hub": self._serve_hub,
            "storage": self._serve_storage,
        }
        self.root_urls = {host: self.start_server(host) for host in self._handlers}

    def start_server(self, host, ssl_context=None):
        """Serve `host` on a new port, and return its root URL."""
        server = _Server(self, host)
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._servers.append(server)
        scheme = "https" if ssl_context else "http"
        return f"{scheme}://127.0.0.1:{server.server_port}"

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def get_environment(self):
        """Return the environment variables that direct gapgen to these servers."""
        return {
            "GAPGEN_MET_API": self.root_urls["api"],
            "HF_ENDPOINT": self.root_urls["hub"],
            "GAPGEN_API_RATE": "5000",
            "GAPGEN_IMAGE_RATE": "5000",
        }

    def add_object(self, object_id, image_bytes=None, filename=None, **fields):
        """Add a public-domain painting with a distinct image. `fields` override its record."""
        record = {
            "objectID": object_id,
            "isPublicDomain": True,
            "title": f"Object {object_id}",
            "objectName": "Painting",
            "department": "European Paintings",
            "classification": "Paintings",
            "tags": None,
        }
        filename = filename or f"DT{object_id}.jpg"
        for field, (directory, size) in _IMAGE_VARIANTS.items():
            path = f"/CRDImages/ep/{directory}/{filename}"
            record[field] = self.root_urls["images"] + path
            self.images.setdefault(path, image_bytes or _create_jpeg(object_id, size))
        self.records[object_id] = record | fields

    def add_objects(self, count):
        """Add default objects with the IDs 1 to `count`."""
        for object_id in range(1, count + 1):
            self.add_object(object_id)

    def add_real_objects(self, data_directory):
        """Add the real records in `data_directory` whose image is also there."""
        image_files = {int(path.stem): path for path in (data_directory / "met/images").iterdir()}
        with gzip.open(data_directory / "met/records/objects-2019.jsonl.gz") as lines:
            for record in map(json.loads, lines):
                if record["objectID"] not in image_files:
                    continue
                for field in _IMAGE_VARIANTS:
                    path = record[field].removeprefix("https://images.metmuseum.org")
                    record[field] = self.root_urls["images"] + path
                    self.images[path] = image_files[record["objectID"]]
                self.records[record["objectID"]] = record

    def get_image_path(self, object_id):
        """Return the URL path of an object's full-size image."""
        return self.records[object_id]["primaryImage"].removeprefix(self.root_urls["images"])

    def get_requests(self, host):
        return [request for request in self.request_log if request.host == host]

    def create_catalog_csv(self):
        buffer = io.StringIO()
        writer = csv.DictWriter(buffer, self.catalog_columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(self._get_catalog_records())
        return buffer.getvalue().encode("utf-8-sig")

    def write_met_objects_csv(self, path):
        """Write the objects in the format of MetObjects.csv: other headings, and no image URLs."""
        fields_by_heading = {
            "Is Public Domain": "isPublicDomain",
            "Object ID": "objectID",
            "Department": "department",
            "Object Name": "objectName",
            "Title": "title",
        }
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(fields_by_heading)
            for record in self._get_catalog_records():
                writer.writerow(record[field] for field in fields_by_heading.values())
        return path

    def handle_request(self, request):
        self.request_log.append(request)
        time.sleep(self.latency)
        return self.override_response(request) or self._handlers[request.host](request)

    def _get_catalog_records(self):
        return [
            record | self.stale_catalog_fields.get(object_id, {})
            for object_id, record in self.records.items()
        ]

    def _compress_catalog(self):
        return gzip.compress(self.create_catalog_csv(), mtime=0)

    def _serve_image(self, request):
        image = self.images.get(request.path)
        if image is None:
            return Response(404)
        return Response(200, image if isinstance(image, bytes) else image.read_bytes())

    def _serve_hub(self, request):
        """Like the Hub, redirect a download to a signed URL on the storage host."""
        if self.catalog_path is None:
            return MISSING_REPOSITORY_RESPONSE
        content = self._compress_catalog()
        sha256 = hashlib.sha256(content).hexdigest()
        if request.path == f"/api/datasets/{CATALOG_REPO_ID}":
            lfs_info = {"sha256": sha256, "size": len(content), "pointerSize": 130}
            file_info = {"rfilename": self.catalog_path, "size": len(content), "lfs": lfs_info}
            return Response.from_json(
                {"id": CATALOG_REPO_ID, "sha": CATALOG_COMMIT, "siblings": [file_info]}
            )
        download_path = f"/datasets/{CATALOG_REPO_ID}/resolve/{CATALOG_COMMIT}/{self.catalog_path}"
        if request.path == download_path:
            headers = {
                "X-Linked-Etag": sha256,
                "X-Linked-Size": len(content),
                "X-Repo-Commit": CATALOG_COMMIT,
            }
            signed_url = f"{self.root_urls['storage']}/catalog?{SIGNED_QUERY}"
            return Response.from_redirect(signed_url, headers)
        return Response(404, b"Entry not found", {"X-Error-Code": "EntryNotFound"})

    def _serve_storage(self, request):
        if request.query != SIGNED_QUERY:
            return Response(403)
        return Response(200, self._compress_catalog())

    def _serve_api(self, request):
        if request.path == "/v1/departments":
            departments = [
                {"departmentId": department_id, "displayName": display_name}
                for department_id, (display_name, _) in _DEPARTMENTS.items()
            ]
            return Response.from_json({"departments": departments})
        if request.path == "/v1/objects":
            object_ids = self._list_object_ids(request.query)
            return Response.from_json({"total": len(object_ids), "objectIDs": object_ids})
        if request.path.startswith("/v1/objects/"):
            object_id = int(request.path.removeprefix("/v1/objects/"))
            if object_id in self.records:
                return Response.from_json(self.records[object_id])
            return Response.from_json({"message": "ObjectID not found"}, 404)
        return Response(410)

    def _list_object_ids(self, query):
        """Return the IDs in random order, which must not affect a build."""
        department_ids = parse_qs(query).get("departmentIds", [""])[0].split("|")
        departments = {_DEPARTMENTS[int(text)][1] for text in department_ids if text}
        object_ids = [
            object_id
            for object_id, record in self.records.items()
            if not departments or record["department"] in departments
        ]
        random.shuffle(object_ids)
        return object_ids


@functools.cache
def _create_jpeg(seed, size):
    return encode_image(create_image(seed, size))
