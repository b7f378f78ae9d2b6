"""A stand-in npm registry and pip index on loopback, holding small made-up CLIs."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Registry:
    def __init__(self):
        self.files, self.downloads, self._versions = {}, [], {}
        self.asked, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if self.path.endswith((".tgz", ".whl")):
                    registry.downloads.append(self.path.rpartition("/")[2])
                    registry.asked.set()
                    registry.may_answer.wait()
                body = registry.files.get(self.path, b"")
                self.send_response(200 if body else 404)
                self.send_header("Content-Type", "text/html")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {
            "npm_config_registry": self.url,
            "npm_config_fetch_retries": "0",
            "PIP_INDEX_URL": f"{self.url}/simple",
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_NO_CACHE_DIR": "1",
        }
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.may_answer.set()
        self._server.shutdown()
        self._server.server_close()

    def add_npm(self, name, version, script=None):
        """A package with the program `bin/tool`."""
        manifest = {"name": name, "version": version}
        program = f"#!/bin/sh\n{script or f'echo tool {version}'}\n"
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for path, text in {"package.json": json.dumps(manifest), "bin/tool": program}.items():
                member = tarfile.TarInfo(f"package/{path}")
                member.size, member.mode = len(text), 0o755
                archive.addfile(member, io.BytesIO(text.encode()))
        path = f"/{name}-{version}.tgz"
        self.files[path] = packed.getvalue()
        digest = base64.b64encode(hashlib.sha512(self.files[path]).digest()).decode()
        versions = self._versions.setdefault(name, {})
        dist = {"tarball": self.url + path, "integrity": f"sha512-{digest}"}
        versions[version] = manifest | {"dist": dist}
        self.files[f"/{name}"] = json.dumps({"name": name, "versions": versions}).encode()

    def add_wheel(self, name, version, code="def main(): pass"):
        """A package with a module and a command of its name."""
        file = f"{name}-{version}-py3-none-any.whl"
        self.files[f"/{file}"] = wheel(name, version, code)
        self.files[f"/simple/{name}/"] = f'<a href="/{file}">{file}</a>'.encode()


def wheel(name, version, code):
    info, packed = f"{name}-{version}.dist-info", io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(f"{name}.py", code)
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        archive.writestr(f"{info}/METADATA", metadata)
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        archive.writestr(f"{info}/RECORD", "")
    return packed.getvalue()
