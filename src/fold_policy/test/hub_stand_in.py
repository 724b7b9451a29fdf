"""The Hugging Face Hub's wire protocol on loopback, as much of it as foldbot uses."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

ROUTE = re.compile(r"/(api/)?(?P<kind>models/|datasets/)?(?P<id>[^/]+/[^/]+)/?(?P<rest>.*)")


@dataclass
class Repository:
    private: bool = True
    files: dict = field(default_factory=dict)
    commits: int = 0
    stored_objects: dict = field(default_factory=dict)  # SHA-256 to first path; outlives deletion

    @property
    def head(self):
        return f"{self.commits:040x}"


def etag(content):
    return hashlib.sha1(content).hexdigest()


def compute_oid(content):
    return hashlib.sha256(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            is_private = asked.get("private") or asked.get("visibility") == "private"
            key = asked.get("type") or "model", name
            self.server.repositories.setdefault(key, Repository(is_private))
            return self.reply({"url": f"{self.server.url}/{name}"})
        repository, name, rest = self.route()
        if rest.startswith("preupload/"):
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            files = [{"path": each["path"], **modes} for each in json.loads(body)["files"]]
            return self.reply({"files": files})
        if rest == "lfs-files/batch":
            for oid in json.loads(body)["deletions"]["sha"]:
                del repository.stored_objects[oid]
        if rest.startswith("commit/"):
            return self.commit(repository, name, list(map(json.loads, body.splitlines())))
        return self.reply({})

    def commit(self, repository, name, lines):
        if self.server.refusals:
            status = self.server.refusals.pop(0)
            return self.reply({"error": self.server.refusal_message}, status, {"Retry-After": 0})
        self.server.before_commit()
        if lines[0]["value"].get("parentCommit") not in (None, repository.head):
            return self.reply({"error": "a commit has happened since"}, 412)
        for line in lines[1:]:
            if line["key"] == "file":
                path = line["value"]["path"]
                repository.files[path] = base64.b64decode(line["value"]["content"])
                repository.stored_objects.setdefault(compute_oid(repository.files[path]), path)
            else:
                del repository.files[line["value"]["path"]]
        repository.commits += 1
        url = f"{self.server.url}/{name}/commit/{repository.head}"
        return self.reply({"commitUrl": url, "commitOid": repository.head})

    def do_GET(self):
        repository, name, rest = self.route()
        if repository is None:
            self.reply({"error": "no such repository"}, 404, {"X-Error-Code": "RepoNotFound"})
        elif rest.startswith("tree/"):
            files = repository.files.items()
            self.reply(
                [{"type": "file", "path": k, "size": len(v), "oid": etag(v)} for k, v in files]
            )
        elif rest == "lfs-files":
            common = {"oid": "0", "pushedAt": "2025-01-01T00:00:00.000Z", "size": 0}
            stored = repository.stored_objects.items()
            self.reply([{"fileOid": oid, "filename": path, **common} for oid, path in stored])
        elif rest.startswith("resolve/"):
            content = repository.files[path := rest.split("/", 2)[2]]
            self.server.fetched.add(path)
            self.reply(
                content, 200, {"ETag": f'"{etag(content)}"', "X-Repo-Commit": repository.head}
            )
        else:
            siblings = [{"rfilename": path} for path in repository.files]
            if "blobs=" in self.path:
                for sibling, content in zip(siblings, repository.files.values(), strict=True):
                    sizes = {"size": len(content), "pointerSize": 0}
                    sibling["lfs"] = {"sha256": compute_oid(content), **sizes}
            self.reply({"id": name, "sha": repository.head, "siblings": siblings})

    do_HEAD = do_GET  # noqa: N815 (http.server's name)

    def route(self):
        found = ROUTE.fullmatch(unquote(urlsplit(self.path).path))
        if not found:
            return None, "", ""
        kind = "dataset" if found["kind"] == "datasets/" else "model"
        return self.server.repositories.get((kind, found["id"])), found["id"], found["rest"]

    def reply(self, content, status=200, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """`refusals` are statuses for the next commits. `repositories` are by type and id."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.repositories, server.fetched, server.refusals = {}, set(), []
        server.refusal_message = "not now"
        server.before_commit = lambda: None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
