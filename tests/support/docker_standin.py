"""A stand-in for the Docker engine and its registry, for pulls and for images of other platforms.

It keeps images and notes requests. It runs nothing.
"""

import collections
import hashlib
import http.server
import json
import re
import threading
from urllib.parse import parse_qsl, unquote, urlsplit


def id_of(name, architecture):
    return "sha256:" + hashlib.sha256(f"{name} {architecture}".encode()).hexdigest()


class StandIn(http.server.HTTPServer):
    """An arm64 engine. `registry[name]` lists the architectures that an image is published for.

    The next pulls end with `failures`. With `whole_indexes` it is containerd's store, in which one
    id stands for all the platforms of a name.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"tcp://127.0.0.1:{self.server_port}"
        self.registry, self.names, self.failures = {}, {}, []
        self.architectures = collections.defaultdict(list)
        self.requests = collections.defaultdict(list)
        self.api_version, self.whole_indexes = "1.41", False
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def hold(self, name, architecture):
        id = self.names[name] = id_of(name, "index" if self.whole_indexes else architecture)
        self.architectures[id].append(architecture)

    def version(self, _name, _query):
        return 200, {"ApiVersion": self.api_version, "Version": "0", "Arch": "arm64"}

    def inspect(self, name, query):
        id = self.names.get(name, name)
        held = self.architectures.get(id, [])
        if "platform" in query:
            held = [each for each in held if each == json.loads(query["platform"])["architecture"]]
            id = "sha256:of-one-manifest"
        if not held:
            return 404, {"message": f"No such image: {name}"}
        tags = [tag for tag, its in self.names.items() if its == id]
        return 200, {"Id": id, "Architecture": held[0], "Config": {}, "RepoTags": tags}

    def pull(self, _name, query):
        name, platform = (
            f"{query['fromImage']}:{query['tag']}",
            query.get("platform", "linux/arm64"),
        )
        published, wanted = self.registry.get(name), platform.split("/")[1]
        if self.failures:
            return 200, {"error": self.failures.pop()}
        if published is None:
            return 404, {"message": f"pull access denied for {name}"}
        if isinstance(published, str):  # One manifest and no index, so there is no choice to make.
            wanted = published
        elif wanted not in published:
            return 500, {"message": f"no matching manifest for {platform} in the manifest list"}
        self.hold(name, wanted)
        return 200, {"status": "done"}

    def build(self, _name, query):
        if self.failures:
            return 200, {"error": self.failures.pop()}
        self.hold(query["t"], query.get("platform", "linux/arm64").split("/")[1])
        return 200, {"stream": "done"}

    def tag(self, name, query):
        self.names[f"{query['repo']}:{query['tag']}"] = name
        return 201, {}

    def create(self, _name, _query):
        return 201, {"Id": "container"}

    start = create


ROUTES = {
    "version": r"()/version",
    "inspect": r"/images/(.+)/json",
    "pull": r"()/images/create",
    "build": r"()/build",
    "tag": r"/images/(.+)/tag",
    "create": r"()/containers/create",
    "start": r"/containers/(.+)/start",
}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        path, query = re.sub(r"^/v[\d.]+", "", unquote(url.path)), dict(parse_qsl(url.query))
        status, body = 404, {"message": "page not found"}
        for action, pattern in ROUTES.items():
            if found := re.fullmatch(pattern, path):
                self.server.requests[action].append(query)
                status, body = getattr(self.server, action)(found[1], query)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_POST = do_DELETE = do_GET

    def log_message(self, *_what):
        pass
