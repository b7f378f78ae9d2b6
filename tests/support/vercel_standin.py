"""A stand-in for Vercel's Sandbox API on loopback, for the real SDK.

Its routes and shapes are those that the SDK sends and parses, and its limits are those of Vercel's
documents. Logs are text, in which invalid bytes are lost. A session is a container made of Linux
namespaces, which never has a network: a network policy is only recorded.

It assumes what the SDK does not show: that `sudo` keeps a command's environment, that a signal's
exit code is 128 plus its number, that logs are whole and may idle for ever, and that deleting a
sandbox spares the snapshot that it was made from. Input waits for a slow reader without a 504.
"""

import asyncio
import base64
import codecs
import collections
import contextlib
import json
import os
import re
import socket
import threading
import time
import uuid

from aiohttp import web

from support.modal_containers import IS_ROOT, Container, base_image

TOKEN, TEAM, PROJECT = "standin-0123456789abcdef", "team_standin", "prj_standin"
IMAGES = ("vercel/sandbox/universal:latest", "vercel/sandbox/node:24")
_SETPRIV = ["/usr/bin/setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"]
_AS_DEFAULT_USER = _SETPRIV if IS_ROOT else []
_BODY = web.RequestKey("body", dict)


class RefusalError(Exception):
    def __init__(self, status, code, message):
        self.status, self.body = status, {"error": {"code": code, "message": message}}


def new_id(kind):
    return f"{kind}_{uuid.uuid4().hex[:20]}"


class Command:
    """A process, with all its logs: each reader gets them from the start."""

    def __init__(self, session, body, process):
        self.id, self.session, self.body, self.process = new_id("cmd"), session, body, process
        self.logs, self.written, self.code = [], 0, None
        self.changed = asyncio.Event()
        self.task = asyncio.create_task(self._follow())

    async def _follow(self):
        async def pump(name):
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            while chunk := await getattr(self.process, name).read(2**15):
                self.logs.append({"stream": name, "data": decoder.decode(chunk)})
                self.changed.set()

        await asyncio.gather(pump("stdout"), pump("stderr"))
        if self.process.stdin:
            self.process.stdin.close()
        code = await self.process.wait()
        self.code = code if code >= 0 else 128 - code
        self.changed.set()

    def record(self):
        found = {"id": self.id, "name": self.body["command"], "args": self.body.get("args", [])}
        found |= {"cwd": "/vercel", "sessionId": self.session.id, "startedAt": 0}
        return {"command": found | {"exitCode": self.code}}


class Session:
    def __init__(self, box, container):
        self.id, self.box, self.container = new_id("sbx"), box, container
        self.status, self.commands = "running", {}

    def record(self):
        return {"id": self.id, "status": self.status, "sourceSandboxName": self.box.name}


class Box:
    """A named sandbox. `settings` are those of the request that made it, and of later updates."""

    def __init__(self, settings):
        self.name, self.settings, self.session = settings["name"], settings, None

    def record(self):
        shown = ("name", "tags", "persistent", "networkPolicy", "timeout", "currentSnapshotId")
        found = {key: self.settings[key] for key in shown if key in self.settings}
        return found | {"currentSessionId": self.session.id, "status": self.session.status}

    def answer(self):
        found = {"sandbox": self.record(), "session": self.session.record(), "routes": []}
        return web.json_response(found)


class StandIn:
    """`refuse` holds, by the name of a handler, the statuses of its next answers.

    `tamper` turns each log record into the lines that are sent for it, or into None to hang up.
    """

    def __init__(self, root):
        self.root = root
        self.boxes, self.sessions, self.snapshots = {}, {}, {}
        self.requests, self.refuse = collections.defaultdict(list), {}
        self.longest_life, self.page_size = 86_400, 50
        self.knows_policies = True
        self.tamper = lambda record: [json.dumps(record)]
        # Cleared, they hold a create before or after its sandbox is made.
        self.may_create, self.may_answer = threading.Event(), threading.Event()
        self.may_create.set()
        self.may_answer.set()
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.env = {"VERCEL_TOKEN": TOKEN, "VERCEL_TEAM_ID": TEAM, "VERCEL_PROJECT_ID": PROJECT}
        self.env["VERCEL_TELEMETRY_DISABLED"] = "1"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._serve()])
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self.may_create.set()
        self.may_answer.set()
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        self._loop.close()

    def expire(self, name):
        """End a sandbox's session, as its time limit does."""
        asyncio.run_coroutine_threadsafe(self._end(self.boxes[name].session), self._loop).result()

    def close_logs(self, name):
        """Close the pipes that a sandbox's commands write to, as if their collector had died."""

        async def close():
            for command in self.boxes[name].session.commands.values():
                for number in (1, 2):
                    command.process._transport.get_pipe_transport(number).close()

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()

    async def _serve(self):
        app = web.Application(client_max_size=10**6, middlewares=[self._guard])
        session = "/v2/sandboxes/sessions/{session}"
        for route, handler in {
            "POST /v3/sandboxes": self._create,
            "GET /v2/sandboxes": self._list,
            "GET /v2/sandboxes/{name}": self._get,
            "PATCH /v2/sandboxes/{name}": self._update,
            "DELETE /v2/sandboxes/{name}": self._delete,
            "GET /v2/sandboxes/snapshots/{id}": self._get_snapshot,
            f"GET {session}": self._get_session,
            f"POST {session}/stop": self._stop,
            f"POST {session}/snapshot": self._snapshot,
            f"POST {session}/cmd": self._start,
            f"GET {session}/cmd/{{id}}": self._get_command,
            f"POST {session}/cmd/{{id}}/stdin": self._stdin,
            f"GET {session}/cmd/{{id}}/logs": self._logs,
        }.items():
            app.router.add_route(*route.split(), handler)
        runner = web.AppRunner(app, shutdown_timeout=2)
        await runner.setup()
        await web.SockSite(runner, self._socket, backlog=512).start()
        await self._closing.wait()
        for each in list(self.sessions.values()):
            await self._end(each)
        await runner.cleanup()

    @web.middleware
    async def _guard(self, request, handler):
        name = request.match_info.handler.__name__.lstrip("_")
        request[_BODY] = await request.json() if request.can_read_body else {}
        self.requests[name].append(request[_BODY])
        given = {**request[_BODY], **request.query}
        try:
            if request.headers.get("Authorization") != f"Bearer {TOKEN}" or given["teamId"] != TEAM:
                raise RefusalError(403, "forbidden", "Not authorized")
            if given.get("projectId", given.get("project", PROJECT)) != PROJECT:
                raise RefusalError(404, "not_found", "Project not found")
            if self.refuse.get(name):
                raise RefusalError(self.refuse[name].pop(0), "refused", "refused by the stand-in")
            return await handler(request)
        except RefusalError as error:
            headers = {"Retry-After": "0.01"} if error.status == 429 else {}
            return web.json_response(error.body, status=error.status, headers=headers)

    async def _boot(self, box, snapshot):
        root = self.root / uuid.uuid4().hex
        if snapshot:
            image = self.snapshots[snapshot]["image"].copy(root)
        else:
            image = base_image(root)
            image.workdir = image.env["HOME"] = "/vercel"
            (root / "vercel").mkdir()
            if IS_ROOT:
                os.chown(root / "vercel", 1000, 1000)
        box.session = session = Session(box, await Container.start(image))
        self.sessions[session.id] = session

    async def _end(self, session):
        if session.status == "running":
            session.status = "stopping"
            await session.container.stop()
            await asyncio.gather(*(each.task for each in session.commands.values()))
            session.status = "stopped"

    async def _create(self, request):
        body = {"persistent": True, "timeout": 300_000} | request[_BODY]
        tags, vcpus = body.get("tags", {}), body.get("resources", {}).get("vcpus", 2)
        snapshot = body.get("source", {}).get("snapshotId")
        for is_wrong, message in (
            (not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", body["name"]), "`name` is invalid"),
            (len(tags) > 5 or any(len(each) > 256 for each in tags.values()), "`tags` is invalid"),
            (vcpus != 1 and vcpus % 2, "`vcpus` must be 1 or even"),
            (body["timeout"] > self.longest_life * 1000, "`timeout` is more than the plan allows"),
            (snapshot and "image" in body, "`image` cannot be given with a snapshot"),
        ):
            if is_wrong:
                raise RefusalError(400, "bad_request", message)
        if body.get("image", IMAGES[0]) not in IMAGES or snapshot not in (None, *self.snapshots):
            raise RefusalError(404, "not_found", "Image not found")
        if body["name"] in self.boxes:
            raise RefusalError(409, "conflict", "The name is taken")
        if not self.knows_policies:
            body.pop("networkPolicy", None)
        await asyncio.to_thread(self.may_create.wait)
        box = Box(body | {"currentSnapshotId": snapshot})
        await self._boot(box, snapshot)
        self.boxes[box.name] = box
        await asyncio.to_thread(self.may_answer.wait)
        return box.answer()

    async def _list(self, request):
        found = [each.record() for each in self.boxes.values()]
        if "tags" in request.query:
            key, _, value = request.query["tags"].partition(":")
            found = [each for each in found if each.get("tags", {}).get(key) == value]
        start = int(request.query.get("cursor", 0))
        end = start + min(self.page_size, int(request.query.get("limit", 20)))
        pages = {"count": len(found[start:end]), "next": str(end) if end < len(found) else None}
        return web.json_response({"sandboxes": found[start:end], "pagination": pages})

    def _named(self, request):
        if box := self.boxes.get(request.match_info["name"]):
            return box
        raise RefusalError(404, "not_found", "Sandbox not found")

    async def _get(self, request):
        box = self._named(request)
        if request.query["resume"] == "true" and box.session.status != "running":
            if box.settings["currentSnapshotId"] not in self.snapshots:
                raise RefusalError(410, "snapshot_not_found", "There is nothing to resume from")
            await self._boot(box, box.settings["currentSnapshotId"])
        return box.answer()

    async def _update(self, request):
        box = self._named(request)
        box.settings |= request[_BODY]
        return web.json_response({"sandbox": box.record()})

    async def _delete(self, request):
        box = self.boxes.pop(self._named(request).name)
        await self._end(box.session)
        del self.sessions[box.session.id]
        if request.query.get("deleteOrphanSnapshots") == "true":
            used = {each.settings["currentSnapshotId"] for each in self.boxes.values()}
            for id, snapshot in list(self.snapshots.items()):
                if snapshot["of"] == box.name and id not in used:
                    del self.snapshots[id]
        return web.json_response({"sandbox": box.record()})

    def _session(self, request, *, is_running=True):
        session = self.sessions.get(request.match_info["session"])
        if session is None:
            raise RefusalError(404, "not_found", "Session not found")
        if is_running and session.status != "running":
            status = 422 if session.status == "stopping" else 410
            raise RefusalError(status, f"sandbox_{session.status}", "The sandbox has stopped")
        return session

    async def _get_session(self, request):
        return web.json_response({"session": self._session(request, is_running=False).record()})

    async def _stop(self, request):
        await self._end(session := self._session(request))
        return web.json_response({"session": session.record()})

    async def _snapshot(self, request):
        await self._end(session := self._session(request))
        now, id = int(time.time() * 1000), new_id("snap")
        record = {"id": id, "sourceSessionId": session.id, "region": "iad1", "status": "created"}
        record |= {"sizeBytes": 1, "createdAt": now, "updatedAt": now}
        record["expiresAt"] = now + request[_BODY]["expiration"]
        image = session.container.image.copy(self.root / id)
        self.snapshots[id] = {"record": record, "image": image, "of": session.box.name}
        return web.json_response({"snapshot": record, "session": session.record()}, status=201)

    async def _get_snapshot(self, request):
        if snapshot := self.snapshots.get(request.match_info["id"]):
            return web.json_response({"snapshot": snapshot["record"]})
        raise RefusalError(404, "not_found", "Snapshot not found")

    async def _start(self, request):
        session, body, pipe = self._session(request), request[_BODY], asyncio.subprocess.PIPE
        argv, env = [body["command"], *body.get("args", [])], body.get("env", {})
        if body.get("sudo"):
            env = {"HOME": "/root"} | env
        else:
            argv = [*_AS_DEFAULT_USER, *argv]
        process = await asyncio.create_subprocess_exec(
            *session.container.enter(argv, body.get("cwd", ""), env),
            stdin=pipe if body.get("attachStdin") else asyncio.subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
        )
        command = Command(session, body, process)
        session.commands[command.id] = command
        return web.json_response(command.record())

    def _command(self, request):
        return self._session(request).commands[request.match_info["id"]]

    async def _get_command(self, request):
        return web.json_response(self._command(request).record())

    async def _stdin(self, request):
        command, body = self._command(request), request[_BODY]
        stdin = command.process.stdin
        if command.code is not None:
            raise RefusalError(404, "not_found", "The command has exited")
        try:
            if stdin is None or stdin.is_closing():
                raise BrokenPipeError
            # A request that is sent again skips what has been written.
            data = base64.b64decode(body.get("data", ""))[command.written - body.get("offset", 0) :]
            command.written += len(data)
            stdin.write(data)
            await stdin.drain()
        except ConnectionError:
            raise RefusalError(400, "command_stdin_unavailable", "stdin is closed") from None
        if body.get("close"):
            stdin.close()
        return web.json_response(command.record() | {"bytesWritten": command.written})

    async def _logs(self, request):
        command, sent = self._command(request), 0
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            while sent < len(command.logs) or command.code is None:
                if sent == len(command.logs):
                    command.changed.clear()
                    await command.changed.wait()
                    continue
                if (lines := self.tamper(command.logs[sent])) is None:
                    request.transport.abort()
                    return response
                sent += 1
                await response.write("".join(f"{line}\n" for line in lines).encode())
            if command.session.status != "running":
                data = {"code": "sandbox_stream_closed", "message": "Sandbox stream was closed"}
                await response.write(json.dumps({"stream": "error", "data": data}).encode() + b"\n")
        return response
