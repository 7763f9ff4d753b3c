"""A mock Hugging Face Hub on loopback for the real client: commits, tags, LFS and Xet.

with LoopbackHub() as hub:
    subprocess.run(["gapgen", "push", ...], env=os.environ | hub.get_environment(hf_home))
"""

import base64
import hashlib
import json
import re
import struct
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pyarrow as pa

TOKEN = "hf_loopbackSecretToken"

# As in the Hub's .gitattributes.
_LFS_SUFFIXES = (".arrow", ".jpg", ".npy", ".npz", ".png", ".safetensors", ".webp")
_PAGE_SIZE = 10  # Small, so that a client must follow the pagination links of a listing.
_SHUTDOWN_POLL_SECONDS = 0.01

_XORB_CHUNK_HEADER_SIZE = 8
_XORB_UNCOMPRESSED = 0
_XORB_BYTE_GROUPED_LZ4 = 2
_XET_RECORD_SIZE = 48
_XET_END_OF_FILES = b"\xff" * 32
_XET_HAS_VERIFICATION = 1 << 31
_XET_HAS_SHA256 = 1 << 30


@dataclass
class Response:
    content: bytes | dict | list
    """A dict or a list is sent as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)


class RequestError(Exception):
    """Ends a request with an error response in the Hub's format."""

    def __init__(self, status, message, error_code=""):
        headers = {"X-Error-Message": message}
        if error_code:
            headers["X-Error-Code"] = error_code
        self.response = Response({"error": message}, status, headers)


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)
    """The files of each commit, as {sha: {path: bytes}}, oldest first."""
    tags: dict = field(default_factory=dict)

    @property
    def head(self):
        return list(self.commits)[-1]

    @property
    def files(self):
        return self.commits[self.head]

    def add_commit(self, changes):
        """Add a commit and return its SHA. A path whose content is None is deleted."""
        files = (self.files if self.commits else {}) | changes
        sha = hashlib.sha1(f"{id(self)} {len(self.commits)} {time.time_ns()}".encode()).hexdigest()
        self.commits[sha] = {path: data for path, data in files.items() if data is not None}
        return sha

    def resolve_revision(self, revision):
        sha = self.head if revision == "main" else self.tags.get(revision, revision)
        if sha not in self.commits:
            raise RequestError(404, "Invalid rev id", "RevisionNotFound")
        return sha


@dataclass
class InjectedFailure:
    """A failure of the requests whose "METHOD /path" line matches the regex `pattern`.

    Attributes:
        status: The HTTP status to respond with. With None, the request is served normally.
        headers: The headers of the error response.
        count: The number of requests that fail.
        skip_count: The number of matching requests that succeed before the first failure.
        after_processing: Whether the request takes effect, and only its response is replaced.
        callback: Called before the request is processed, for example to stall it, to kill the
            client or to change the repository.
    """

    pattern: str
    status: int | None = None
    headers: dict = field(default_factory=dict)
    count: int = 1
    skip_count: int = 0
    after_processing: bool = False
    callback: Callable | None = None


class LoopbackHub:
    """The server and its state.

    Attributes:
        repos: Each dataset `Repo` by its `USER/NAME`.
        model_repos: Each model `Repo` by its `USER/NAME`.
        blobs: The content of each uploaded LFS or Xet file by its SHA-256.
        xorbs: The chunks of each uploaded xorb (Xet's storage block) by its hash.
        requests: The "METHOD /path" line of each request received.
        upload_count: The number of LFS objects and xorbs received.
        ignored_paths: The paths that a .gitignore excludes from commits.
    """

    def __init__(self):
        self._server = _Server(("127.0.0.1", 0), _RequestHandler)
        self._server.hub = self
        self._failures = []
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.lock = threading.RLock()
        self.repos = {}
        self.model_repos = {}
        self.blobs = {}
        self.xorbs = {}
        self.requests = []
        self.upload_count = 0
        self.ignored_paths = set()

    def __enter__(self):
        threading.Thread(
            target=self._server.serve_forever, args=(_SHUTDOWN_POLL_SECONDS,), daemon=True
        ).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def get_environment(self, hf_home, use_xet=False):
        """Return the variables that make a new process use this Hub, with caches in `hf_home`."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(hf_home),
            "HF_HUB_CACHE": f"{hf_home}/hub",
            "HF_XET_CACHE": f"{hf_home}/xet",
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "0" if use_xet else "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "NO_PROXY": "127.0.0.1",
        }

    def configure_current_process(self, monkeypatch, hf_home):
        """Make the already imported Hub client and `datasets` use this Hub, over LFS."""
        from huggingface_hub import constants

        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, self.url)
        monkeypatch.setattr(constants, "ENDPOINT", self.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", f"{hf_home}/hub")
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", f"{hf_home}/token")
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr("datasets.config.HF_ENDPOINT", self.url)
        monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", hf_home / "datasets")
        # The Parquet export is served by another host.
        monkeypatch.setattr("datasets.config.USE_PARQUET_EXPORT", False)
        for name, value in self.get_environment(hf_home).items():
            monkeypatch.setenv(name, value)

    def get_repos(self, repo_type):
        return self.repos if repo_type == "dataset" else self.model_repos

    def create_repo(self, name, files=None, private=True, repo_type="dataset"):
        """Create and return a repository whose first commit has .gitattributes and `files`."""
        repo = Repo(private)
        repo.add_commit({".gitattributes": b"*.arrow filter=lfs\n"} | (files or {}))
        self.get_repos(repo_type)[name] = repo
        return repo

    def inject_failure(self, pattern, status=None, **options):
        """Register an `InjectedFailure`, whose other fields are the `options`."""
        self._failures.append(InjectedFailure(pattern, status, **options))

    def record_request(self, request_line):
        """Log a request, and return the `InjectedFailure` that applies to it, or None."""
        with self.lock:
            self.requests.append(request_line)
            for failure in self._failures:
                if failure.count == 0 or not re.search(failure.pattern, request_line):
                    continue
                if failure.skip_count > 0:
                    failure.skip_count -= 1
                    continue
                failure.count -= 1
                return failure
        return None


class _Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # Some tests kill the client.
            super().handle_error(request, client_address)


_REPO = r"(?P<name>[^/]+/[^/]+?)"
_REVISION = r"(?P<revision>[^/]+)"
_API = rf"/api/(datasets|models)/{_REPO}"
# The method of `_RequestHandler` for each request line. Named groups become its arguments.
_ROUTES = {
    r"POST /api/repos/create": "create_repo",
    r"POST /api/validate-yaml": "validate_yaml",
    rf"GET {_API}(/revision/{_REVISION})?": "get_repo_info",
    rf"GET {_API}/tree/{_REVISION}(/(?P<directory>.*))?": "list_tree",
    rf"POST {_API}/paths-info/{_REVISION}": "get_paths_info",
    rf"POST {_API}/preupload/main": "get_upload_modes",
    rf"POST {_API}/commit/main": "create_commit",
    rf"POST {_API}/tag/{_REVISION}": "create_tag",
    rf"GET {_API}/xet-write-token/main": "get_xet_token",
    rf"POST (/datasets)?/{_REPO}\.git/info/lfs/objects/batch": "get_lfs_actions",
    r"PUT /lfs/(?P<oid>\w+)": "store_lfs_object",
    r"POST /cas/v1/xorbs/default/(?P<xorb_hash>\w+)": "store_xorb",
    r"POST /cas/v1/shards": "store_xet_shard",
    rf"(GET|HEAD) (/datasets)?/{_REPO}/resolve/{_REVISION}/(?P<path>.+)": "get_file",
}


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve_request(self):
        url = urlsplit(self.path)
        self.hub = self.server.hub
        self.repo_type = "dataset" if re.match("(/api)?/datasets/", url.path) else "model"
        self.query = parse_qs(url.query)
        self.body = self.read_body()
        request_line = f"{self.command} {url.path}"
        failure = self.hub.record_request(request_line)
        if failure and failure.callback:
            failure.callback()
        if failure is None or failure.status is None:
            self.write_response(self.dispatch_request(request_line))
            return
        if failure.after_processing:
            self.dispatch_request(request_line)
        error_page = b"<html>Something went wrong</html>"
        self.write_response(Response(error_page, failure.status, failure.headers))

    do_GET = do_HEAD = do_POST = do_PUT = serve_request  # noqa: N815

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while chunk_size := int(self.rfile.readline().strip() or b"0", 16):
            chunks.append(self.rfile.read(chunk_size))
            self.rfile.readline()  # CRLF follows each chunk.
        self.rfile.readline()
        return b"".join(chunks)

    def dispatch_request(self, request_line):
        try:
            for pattern, method_name in _ROUTES.items():
                if match := re.fullmatch(pattern, request_line):
                    groups = match.groupdict()
                    arguments = {name: unquote(value) for name, value in groups.items() if value}
                    with self.hub.lock:
                        return getattr(self, method_name)(**arguments)
            raise RequestError(404, "No such route")
        except RequestError as error:
            return error.response

    def write_response(self, response):
        self.send_response(response.status)
        body = response.content
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
            self.send_header("Content-Type", "application/json")
        for name, value in (response.headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def check_token(self, required):
        """Return whether the request has the token. Reject a wrong or a missing required one."""
        authorization = self.headers.get("Authorization")
        if authorization == f"Bearer {TOKEN}":
            return True
        if authorization or required:
            raise RequestError(401, "Invalid credentials in Authorization header")
        return False

    def get_repo(self, name, for_writing=False):
        is_authenticated = self.check_token(required=for_writing)
        repo = self.hub.get_repos(self.repo_type).get(name)
        if repo is None or (repo.private and not is_authenticated):
            status = 404 if is_authenticated else 401
            raise RequestError(status, "Repository not found", "RepoNotFound")
        return repo

    def get_repo_url(self, name, repo_type):
        return f"{self.hub.url}/{'datasets/' if repo_type == 'dataset' else ''}{name}"

    def get_files(self, name, revision):
        repo = self.get_repo(name)
        return repo.commits[repo.resolve_revision(revision)]

    def create_repo(self):
        self.check_token(required=True)
        request = json.loads(self.body)
        name = f"{request['organization']}/{request['name']}"
        repo_type = request.get("type") or "model"
        content = {"url": self.get_repo_url(name, repo_type)}
        if name in self.hub.get_repos(repo_type):
            return Response(content, status=409)
        is_private = request.get("visibility") == "private"
        self.hub.create_repo(name, private=is_private, repo_type=repo_type)
        return Response(content)

    def validate_yaml(self):
        return Response({"errors": [], "warnings": []})

    def get_repo_info(self, name, revision="main"):
        repo = self.get_repo(name)
        sha = repo.resolve_revision(revision)
        siblings = [{"rfilename": path} for path in repo.commits[sha]]
        return Response({"id": name, "sha": sha, "private": repo.private, "siblings": siblings})

    def list_tree(self, name, revision, directory=""):
        files = self.get_files(name, revision)
        is_recursive = self.query.get("recursive", [""])[0].lower() == "true"
        prefix = f"{directory}/" if directory else ""
        pattern = re.escape(prefix) + (".+" if is_recursive else "[^/]+")
        paths = [path for path in _list_paths(files) if re.fullmatch(pattern, path)]
        if directory and not paths:
            raise RequestError(404, "Entry not found", "EntryNotFound")
        start = int(self.query.get("cursor", [0])[0])
        end = start + _PAGE_SIZE
        headers = {}
        if end < len(paths):
            next_page = f"{urlsplit(self.path).path}?recursive={is_recursive}&cursor={end}"
            headers["Link"] = f'<{self.hub.url}{next_page}>; rel="next"'
        return Response([_describe_path(path, files) for path in paths[start:end]], headers=headers)

    def get_paths_info(self, name, revision):
        files = self.get_files(name, revision)
        requested_paths = parse_qs(self.body.decode())["paths"]
        paths = [path for path in _list_paths(files) if path in requested_paths]
        return Response([_describe_path(path, files) for path in paths])

    def get_upload_modes(self, name):
        self.get_repo(name, for_writing=True)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        upload_modes = [
            {
                "path": path,
                "uploadMode": "lfs" if path.endswith(_LFS_SUFFIXES) else "regular",
                "shouldIgnore": path in self.hub.ignored_paths,
            }
            for path in paths
        ]
        return Response({"files": upload_modes})

    def create_commit(self, name):
        repo = self.get_repo(name, for_writing=True)
        changes = {}
        for operation in map(json.loads, self.body.splitlines()):
            operation_type = operation["key"]
            value = operation["value"]
            if operation_type == "header":
                if value.get("parentCommit", repo.head) != repo.head:
                    raise RequestError(412, "A commit has happened since")
            elif operation_type == "file":
                changes[value["path"]] = base64.b64decode(value["content"])
            elif operation_type == "lfsFile" and value["oid"] in self.hub.blobs:
                changes[value["path"]] = self.hub.blobs[value["oid"]]
            elif operation_type == "deletedFile" and value["path"] in repo.files:
                changes[value["path"]] = None
            else:
                raise RequestError(400, f"Cannot apply {operation_type} to {value['path']}")
        sha = repo.add_commit(changes)
        commit_url = f"{self.get_repo_url(name, self.repo_type)}/commit/{sha}"
        return Response({"commitUrl": commit_url, "commitOid": sha})

    def create_tag(self, name, revision):
        repo = self.get_repo(name, for_writing=True)
        tag = json.loads(self.body)["tag"]
        if tag in repo.tags:
            raise RequestError(409, "Tag reference exists already")
        repo.tags[tag] = repo.resolve_revision(revision)
        return Response({})

    def get_lfs_actions(self, name):
        self.get_repo(name, for_writing=True)
        lfs_objects = json.loads(self.body)["objects"]
        for lfs_object in lfs_objects:
            oid = lfs_object["oid"]
            if oid not in self.hub.blobs:
                lfs_object["actions"] = {"upload": {"href": f"{self.hub.url}/lfs/{oid}"}}
        return Response({"transfer": "basic", "objects": lfs_objects})

    def store_lfs_object(self, oid):
        if hashlib.sha256(self.body).hexdigest() != oid:
            raise RequestError(400, "The content does not match its hash")
        self.hub.blobs[oid] = self.body
        self.hub.upload_count += 1
        return Response({})

    def get_xet_token(self, name):
        self.get_repo(name, for_writing=True)
        cas_url = f"{self.hub.url}/cas"
        expiry = int(time.time()) + 3600
        headers = {
            "X-Xet-Cas-Url": cas_url,
            "X-Xet-Access-Token": "x",
            "X-Xet-Token-Expiration": expiry,
        }
        return Response({"casUrl": cas_url, "accessToken": "x", "exp": expiry}, headers=headers)

    def store_xorb(self, xorb_hash):
        self.hub.xorbs[xorb_hash] = list(_decode_xorb_chunks(self.body))
        self.hub.upload_count += 1
        return Response({"was_inserted": True})

    def store_xet_shard(self):
        for data in _reconstruct_files(self.body, self.hub.xorbs):
            self.hub.blobs[hashlib.sha256(data).hexdigest()] = data
        return Response({"result": 1})

    def get_file(self, name, revision, path):
        repo = self.get_repo(name)
        sha = repo.resolve_revision(revision)
        data = repo.commits[sha].get(path)
        if data is None:
            raise RequestError(404, "Entry not found", "EntryNotFound")
        hashes = _compute_hashes(path, data)
        etag = hashes["lfs"]["oid"] if "lfs" in hashes else hashes["oid"]
        headers = {"X-Repo-Commit": sha, "ETag": f'"{etag}"'}
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not byte_range:
            return Response(data, headers=headers)
        first_byte = int(byte_range[1])
        last_byte = min(int(byte_range[2] or len(data)), len(data) - 1)
        headers["Content-Range"] = f"bytes {first_byte}-{last_byte}/{len(data)}"
        return Response(data[first_byte : last_byte + 1], status=206, headers=headers)


def _list_paths(files):
    """Return the parent directories of `files`, followed by the files."""
    directories = {path.rpartition("/")[0] for path in files if "/" in path}
    return [*sorted(directories), *files]


def _describe_path(path, files):
    """Return the listing entry of a file or a directory."""
    if path not in files:
        return {"type": "directory", "path": path, "oid": "0" * 40}
    data = files[path]
    return {"type": "file", "path": path, "size": len(data), **_compute_hashes(path, data)}


def _compute_hashes(path, data):
    if not path.endswith(_LFS_SUFFIXES):
        return {"oid": hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()}
    sha256 = hashlib.sha256(data).hexdigest()
    return {"oid": sha256[:40], "lfs": {"oid": sha256, "size": len(data), "pointerSize": 130}}


def _decode_xorb_chunks(xorb):
    """Yield the decompressed chunks of a xorb.

    A chunk's header has a version byte, 3 bytes of compressed size, a compression scheme byte and
    3 bytes of original size. The data is plain, LZ4, or LZ4 of the bytes grouped by index modulo 4.
    """
    offset = 0
    while offset < len(xorb) and not xorb.startswith(b"XETBLOB", offset):
        header = xorb[offset : offset + _XORB_CHUNK_HEADER_SIZE]
        compressed_size = int.from_bytes(header[1:4], "little")
        scheme = header[4]
        size = int.from_bytes(header[5:8], "little")
        offset += _XORB_CHUNK_HEADER_SIZE
        data = xorb[offset : offset + compressed_size]
        offset += compressed_size
        if scheme != _XORB_UNCOMPRESSED:
            data = pa.decompress(data, size, "lz4", asbytes=True)
        if scheme == _XORB_BYTE_GROUPED_LZ4:
            original_indices = np.argsort(np.arange(size) % 4, kind="stable")
            ungrouped = np.empty(size, np.uint8)
            ungrouped[original_indices] = np.frombuffer(data, np.uint8)
            data = ungrouped.tobytes()
        yield data


def _reconstruct_files(xet_shard, xorbs):
    """Yield the content of each file that a Xet shard describes.

    After its header record, a shard has a header for each file, followed by one record for each
    range of chunks that the file takes from a xorb.
    """
    offsets = range(_XET_RECORD_SIZE, len(xet_shard), _XET_RECORD_SIZE)
    records = (xet_shard[offset : offset + _XET_RECORD_SIZE] for offset in offsets)
    while not (file_header := next(records)).startswith(_XET_END_OF_FILES):
        flags, range_count = struct.unpack_from("<II", file_header, 32)
        chunks = []
        for _ in range(range_count):
            *hash_words, _, _, start, end = struct.unpack("<4Q4I", next(records))
            xorb_hash = "".join(f"{word:016x}" for word in hash_words)
            chunks += xorbs[xorb_hash][start:end]
        if flags & _XET_HAS_VERIFICATION:
            for _ in range(range_count):
                next(records)
        if flags & _XET_HAS_SHA256:
            next(records)
        yield b"".join(chunks)
