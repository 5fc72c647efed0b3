"""Just enough of the Hugging Face Hub's HTTP API, on loopback, for the real client to push to and pull from."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.repos = f"http://127.0.0.1:{self.server_port}", {}


def commit_of(files):
    return hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def do_POST(self):
        body, path = self.rfile.read(int(self.headers["Content-Length"])), urlsplit(self.path).path
        if path == "/api/repos/create":
            name = "{organization}/{name}".format_map(json.loads(body))
            self.server.repos.setdefault(name, {})
            self.reply({"url": f"{self.server.url}/{name}"})
        elif "/preupload/" in path:
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            self.reply({"files": [{"path": file["path"], **mode} for file in json.loads(body)["files"]]})
        elif match := re.fullmatch(r"/api/models/(.+)/commit/main", path):
            files = self.server.repos[match[1]]
            added = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            files |= {file["path"]: base64.b64decode(file["content"]) for file in added}
            url = f"{self.server.url}/{match[1]}/commit/{commit_of(files)}"
            self.reply({"commitUrl": url, "commitOid": commit_of(files)})
        else:  # The check of a model card.
            self.reply({"errors": [], "warnings": []})

    def do_GET(self):
        pattern = r"(/api/models)?/([^/]+/[^/]+)(?:/(\w+)/[^/]+(?:/(.+))?)?"
        _, repo, verb, name = re.fullmatch(pattern, unquote(urlsplit(self.path).path)).groups()
        if (files := self.server.repos.get(repo)) is None:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        commit = commit_of(files)
        if name in files:
            return self.reply(files[name], X_Repo_Commit=commit, ETag=hashlib.sha1(files[name]).hexdigest())
        if name:
            return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        if verb == "tree":
            return self.reply([{"type": "file", "path": path, "size": len(files[path]), "oid": "0"} for path in files])
        return self.reply({"id": repo, "sha": commit, "siblings": [{"rfilename": path} for path in files]})

    do_HEAD = do_GET

    def log_message(self, *args):
        pass
