"""A stand-in for E2B on loopback, for the real SDK: the REST API and envd, on one port.

It is no sandbox: commands run on this machine, with a folder of their own as home. A template's
build is recorded and not run, and pausing only shuts envd off.
"""

import asyncio
import base64
import contextlib
import json
import os
import pwd
import shutil
import socket
import struct
import tempfile
import threading
import time
import uuid
from pathlib import Path
from urllib.parse import parse_qsl, unquote

import psutil
from aiohttp import web

KEY = "e2b_standin0123456789abcdef"
DATE = "2026-01-01T00:00:00Z"


def error(kind, message, code=None):
    body = json.dumps({"code": code or kind.status_code, "message": message})
    return kind(text=body, content_type="application/json")


class Machine:
    def __init__(self, root, body):
        self.id = uuid.uuid4().hex[:20]
        self.home = root / self.id
        self.request = body
        self.state = "running"
        self.expiry = None
        self.processes = {}

    def record(self):
        return {
            "sandboxID": self.id,
            "templateID": self.request["templateID"],
            "clientID": "x",
            "metadata": self.request.get("metadata", {}),
            "state": self.state,
            "envdVersion": "0.6.13",
            "envdAccessToken": self.id,
            "startedAt": DATE,
            "endAt": DATE,
            "cpuCount": 2,
            "memoryMB": 512,
            "diskSizeMB": 1024,
            "pausedRetentionSeconds": None,
            "expiresAt": None,
        }

    def power_off(self):
        for process in psutil.process_iter() if self.home.exists() else ():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("E2B_SANDBOX_ID") == self.id:
                    for each in (*process.children(recursive=True), process):
                        with contextlib.suppress(psutil.Error):
                            each.kill()
        shutil.rmtree(self.home, ignore_errors=True)


class StandIn:
    """The service's clock runs `speed` times as fast as ours."""

    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="e2b-standin-"))
        self.root.chmod(0o711)
        self.machines, self.templates, self.snapshots = {}, {}, {}
        self.creates, self.uploads = [], []
        self.speed, self.longest_life, self.page_size = 1, 3600, 100
        self.most_at_once, self.creates_per_second = 20, None
        self.is_down = False
        # Cleared, they hold a create before or after its sandbox is made.
        self.may_create, self.may_answer = threading.Event(), threading.Event()
        self.may_create.set()
        self.may_answer.set()
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.env = {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url}
        self.env |= {"E2B_DOMAIN": "localhost", "E2B_API_KEY": KEY}

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._serve()])
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self.may_create.set()
        self.may_answer.set()
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self._loop.close()
        shutil.rmtree(self.root, ignore_errors=True)

    async def _serve(self):
        app = web.Application(client_max_size=2**28, middlewares=[self._guard])
        for route, handler in {
            "POST /v2/sandboxes": self._create,
            "GET /v2/sandboxes": self._list,
            "* /sandboxes/{id}": self._one,
            "POST /v2/sandboxes/{id}/connect": self._connect,
            "POST /sandboxes/{id}/{action:pause|timeout|snapshots}": self._act,
            "GET /snapshots": self._list_snapshots,
            "POST /v3/templates": self._new_template,
            "GET /v2/templates/{name}": self._template,
            "GET /templates/{name}/files/{hash}": self._upload_link,
            "PUT /upload": self._upload,
            "POST /v2/templates/{name}/builds/{build}": self._build,
            "GET /templates/{name}/builds/{build}/status": self._build_status,
            "POST /process.Process/Start": self._start,
            "POST /process.Process/{method:SendInput|CloseStdin}": self._input,
            "GET /health": self._health,
            "* /files": self._file,
        }.items():
            app.router.add_route(*route.split(), handler)
        runner = web.AppRunner(app, shutdown_timeout=2)
        await runner.setup()
        await web.SockSite(runner, self._socket).start()
        await self._stop.wait()
        for id in list(self.machines):
            self._end(id)
        await runner.cleanup()

    @web.middleware
    async def _guard(self, request, handler):
        if "E2b-Sandbox-Id" not in request.headers and request.path != "/upload":
            if request.headers.get("X-API-KEY") != KEY:
                raise error(web.HTTPUnauthorized, "Invalid API key")
            if self.is_down:
                raise error(web.HTTPServiceUnavailable, "Try again later")
        return await handler(request)

    def crash(self, id):
        self._loop.call_soon_threadsafe(self._end, id)

    def _end(self, id):
        if machine := self.machines.pop(id, None):
            machine.expiry.cancel()
            machine.state = "gone"
            machine.power_off()

    def _live_for(self, machine, body):
        seconds = body.get("timeout", 300)
        if seconds > self.longest_life:
            raise error(web.HTTPBadRequest, "Timeout cannot be greater than the plan allows")
        if machine.expiry:
            machine.expiry.cancel()
        machine.expiry = self._loop.call_later(seconds / self.speed, self._end, machine.id)

    def _named(self, request):
        if machine := self.machines.get(request.match_info["id"]):
            return machine
        raise error(web.HTTPNotFound, "no such sandbox")

    async def _create(self, request):
        body, now = await request.json(), time.monotonic()
        recent = [at for at in self.creates if now - at < 1]
        self.creates.append(now)
        running = [each for each in self.machines.values() if each.state == "running"]
        if len(running) >= self.most_at_once or len(recent) >= (self.creates_per_second or 1e9):
            raise error(web.HTTPTooManyRequests, "You have reached a limit of your plan")
        name = body["templateID"]
        is_built = self.templates.get(name, {}).get("status") == "ready"
        if not (is_built or name == "base" or name in self.snapshots):
            raise error(web.HTTPNotFound, f"template '{name}' not found")
        for size, default in (("cpuCount", 2), ("memoryMB", 512)):
            if size in body and body[size] != self.templates.get(name, {}).get(size, default):
                raise error(web.HTTPBadRequest, f"{size} is outside the template's bounds")
        await asyncio.to_thread(self.may_create.wait)
        machine = Machine(self.root, body)
        self._live_for(machine, body)
        if name in self.snapshots:
            shutil.copytree(self.snapshots[name]["folder"], machine.home, symlinks=True)
        (machine.home / "tmp").mkdir(parents=True, exist_ok=True)
        (machine.home / "tmp").chmod(0o1777)
        self.machines[machine.id] = machine
        await asyncio.to_thread(self.may_answer.wait)
        return web.json_response(machine.record(), status=201)

    async def _list(self, request):
        pairs = parse_qsl(request.query.get("metadata", ""))
        wanted = {(unquote(key), unquote(value)) for key, value in pairs}
        records = [each.record() for each in self.machines.values()]
        found = [each for each in records if wanted <= each["metadata"].items()]
        start = int(request.query.get("nextToken", 0))
        end = start + min(self.page_size, int(request.query.get("limit", 100)))
        more = {"x-next-token": str(end)} if end < len(found) else {}
        return web.json_response(found[start:end], headers=more)

    async def _one(self, request):
        machine = self._named(request)
        if request.method == "GET":
            return web.json_response(machine.record())
        self._end(machine.id)
        return web.Response(status=204)

    async def _connect(self, request):
        machine = self._named(request)
        if machine.state == "paused":
            self._live_for(machine, await request.json())
            machine.state = "running"
        return web.json_response(machine.record())

    async def _act(self, request):
        machine, body = self._named(request), await request.json()
        match request.match_info["action"]:
            case "timeout":
                self._live_for(machine, body)
            case "pause" if machine.state == "paused":
                raise error(web.HTTPConflict, "already paused")
            case "pause":
                machine.state = "paused"
                machine.expiry.cancel()
            case "snapshots":
                id = f"team/{body['name']}:default"
                folder = shutil.copytree(machine.home, self.root / uuid.uuid4().hex, symlinks=True)
                self.snapshots[id] = {"folder": folder, **body}
                return web.json_response({"snapshotID": id, "names": [id]}, status=201)
        return web.Response(status=204)

    async def _list_snapshots(self, request):
        ids = [id for id, each in self.snapshots.items() if each["name"] == request.query["name"]]
        return web.json_response([{"snapshotID": id, "names": [id]} for id in ids])

    async def _new_template(self, request):
        body = await request.json()
        name = body["name"]
        builds = self.templates.get(name, {}).get("builds", 0)
        self.templates[name] = {**body, "status": "waiting", "builds": builds + 1}
        ids = {"templateID": name, "buildID": str(uuid.uuid4()), "public": False}
        return web.json_response({**ids, "names": [name], "tags": [], "aliases": []}, status=202)

    async def _template(self, request):
        name = request.match_info["name"]
        if name not in self.templates:
            raise error(web.HTTPNotFound, f"template '{name}' not found")
        status, dates = self.templates[name]["status"], {"createdAt": DATE, "updatedAt": DATE}
        found = {"templateID": name, "names": [name], "public": False, "isDefault": False}
        found |= {"buildStatus": status, "buildCount": 1, "spawnCount": 0, "lastSpawnedAt": None}
        if status == "ready":
            build = {"buildID": str(uuid.uuid4()), "status": status, "cpuCount": 2, "memoryMB": 512}
            found["defaultBuild"] = build | dates
        return web.json_response(found | dates | {"createdBy": None})

    async def _upload_link(self, request):
        return web.json_response({"present": False, "url": f"{self.url}/upload"}, status=201)

    async def _upload(self, request):
        self.uploads.append(await request.read())
        return web.Response()

    async def _build(self, request):
        body = await request.json()
        fails = any(step["args"][:1] == ["false"] for step in body["steps"])
        self.templates[request.match_info["name"]] |= body | {
            "status": "error" if fails else "ready"
        }
        return web.Response(status=202)

    async def _build_status(self, request):
        name = request.match_info["name"]
        log = [{"timestamp": DATE, "level": "info", "message": "a line of the build"}]
        status = {"templateID": name, "buildID": request.match_info["build"], "logs": []}
        status["logEntries"] = log[int(request.query.get("logsOffset", 0)) :]
        status["status"] = self.templates[name]["status"]
        return web.json_response(status | {"reason": {"message": "a step failed"}})

    def _running(self, request):
        machine = self.machines.get(request.headers["E2b-Sandbox-Id"])
        if not machine or machine.state != "running":
            # The SDK tells "gone" from "unreachable" by this wording.
            raise error(web.HTTPBadGateway, "The sandbox was not found")
        if request.headers.get("X-Access-Token") != machine.id:
            raise error(web.HTTPUnauthorized, "bad access token", "unauthenticated")
        return machine

    async def _health(self, request):
        self._running(request)
        return web.Response(status=204)

    async def _spawn(self, request, machine, body):
        name = base64.b64decode(request.headers.get("Authorization", "")[6:]).decode()[:-1]
        config, pipe, user = body["process"], asyncio.subprocess.PIPE, other_user(name)
        home = user.pw_dir if user else str(machine.home)
        if not os.path.isdir(cwd := config.get("cwd") or home):
            raise error(web.HTTPBadRequest, f"cwd '{cwd}' does not exist", "invalid_argument")
        own = {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": str(machine.home / "tmp")}
        own["E2B_SANDBOX_ID"] = machine.id
        return await asyncio.create_subprocess_exec(
            *[config["cmd"], *config.get("args", [])],
            cwd=cwd,
            env={**own, **machine.request.get("envVars", {}), **config.get("envs", {})},
            stdin=pipe if body.get("stdin", True) else asyncio.subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            user=user and user.pw_uid,
            process_group=0,
        )

    async def _start(self, request):
        # A streamed message is a flag byte, a big-endian length and the JSON.
        body = json.loads((await request.read())[5:])
        machine = self._running(request)
        process = await self._spawn(request, machine, body)
        machine.processes[process.pid] = process
        if deadline := int(request.headers.get("Connect-Timeout-Ms", 0)):
            self._loop.call_later(deadline / 1000 / self.speed, kill, process)
        response = web.StreamResponse(headers={"Content-Type": "application/connect+json"})
        await response.prepare(request)
        writing = asyncio.Lock()

        async def send(message, flag=0):
            data = json.dumps(message).encode()
            with contextlib.suppress(ConnectionError):
                async with writing:
                    if machine.state != "gone":
                        await response.write(struct.pack(">BI", flag, len(data)) + data)

        async def pump(name):
            while chunk := await getattr(process, name).read(2**15):
                await send({"event": {"data": {name: base64.b64encode(chunk).decode()}}})

        await send({"event": {"start": {"pid": process.pid}}})
        await send({"event": {"keepalive": {}}})
        # As in envd, the end waits for whoever holds either pipe.
        await asyncio.gather(pump("stdout"), pump("stderr"))
        if process.stdin:
            process.stdin.close()
        code = await process.wait()
        del machine.processes[process.pid]
        await send({"event": {"end": {"exitCode": max(code, -1), "exited": code >= 0}}})
        await send({}, flag=2)
        if machine.state == "gone" and request.transport:
            request.transport.abort()
        return response

    async def _input(self, request):
        body = await request.json()
        process = self._running(request).processes.get(body["process"]["pid"])
        if process is None:
            raise error(web.HTTPNotFound, "no such process", "not_found")
        if request.match_info["method"] == "CloseStdin":
            process.stdin.close()
            return web.json_response({})
        try:
            process.stdin.write(base64.b64decode(body["input"]["stdin"]))
            await process.stdin.drain()
        except ConnectionError:
            message = "error writing to stdin: broken pipe"
            raise error(web.HTTPInternalServerError, message, "internal") from None
        return web.json_response({})

    async def _file(self, request):
        self._running(request)
        path = Path(request.query["path"])
        if path.is_dir():
            raise error(web.HTTPBadRequest, "path is a directory")
        if request.method == "GET":
            if not path.is_file():
                raise error(web.HTTPNotFound, "no such file")
            return web.Response(body=path.read_bytes())
        if request.content_type == "multipart/form-data":
            data = await (await (await request.multipart()).next()).read()
        else:
            data = await request.read()
        made = [path, *(each for each in path.parents if not each.exists())]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        if user := other_user(request.query.get("username", "")):
            for each in made:
                os.chown(each, user.pw_uid, user.pw_gid)
        return web.json_response([{"name": path.name, "path": str(path), "type": "file"}])


def other_user(name):
    """None for those whom we play ourselves."""
    try:
        return None if name in ("", "user", "root") else pwd.getpwnam(name)
    except KeyError:
        raise error(web.HTTPUnauthorized, "invalid username", "unauthenticated") from None


def kill(process):
    with contextlib.suppress(ProcessLookupError):
        process.kill()
