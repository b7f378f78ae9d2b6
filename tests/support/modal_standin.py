"""A stand-in for Modal's control plane and command router, on loopback, for the real SDK.

It shows what the client does, not what the service does. Where the service's behaviour is
documented it is as strict; where that is unknown it takes the choice that is harder on a client.
"""

import asyncio
import base64
import collections
import hashlib
import json
import os
import re
import socket
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import attrs
from google.protobuf import empty_pb2
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server
from modal_proto import api_pb2 as api, task_command_router_pb2 as router

from support.modal_containers import PATH, Container, base_image, build

TOKEN_ID, TOKEN_SECRET = "ak-standin-dummy-id", "as-standin-dummy-secret"
REGISTRY = ("python:3.13-slim", "debian:12")
PRIVATE_IMAGE, REGISTRY_LOGIN = "registry.invalid/private:1", "our-registry"
_THREADS = ThreadPoolExecutor(256)
Result = api.GenericResult
SUCCESS = {"status": Result.GENERIC_STATUS_SUCCESS}


def _jwt():
    """The SDK reads the expiry and never checks the signature."""
    claims = json.dumps({"exp": int(time.time()) + 3600}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.dummy"


def _tags(request):
    return {tag.tag_name: tag.tag_value for tag in request.tags}


@attrs.define
class Box:
    id: str
    request: object
    container: Container
    result: dict | None = None


class StandIn:
    """`refuse[rpc]` holds statuses for its next calls. `gates[name]` holds calls until set."""

    def __init__(self, folder):
        self.folder = folder
        self.requests = collections.defaultdict(list)
        self.refuse = collections.defaultdict(list)
        self.gates, self.boxes, self.images, self.execs = {}, {}, {}, {}
        self.dicts, self.blobs, self.mounts = collections.defaultdict(dict), {}, {}
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.base = base_image(folder / "base")
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.do(self._serve())

    @property
    def env(self):
        return {
            "MODAL_SERVER_URL": self.url,
            "MODAL_STREAMS_URL": self.url,
            "MODAL_TOKEN_ID": TOKEN_ID,
            "MODAL_TOKEN_SECRET": TOKEN_SECRET,
        }

    @property
    def running(self):
        return [box for box in list(self.boxes.values()) if box.result is None]

    def do(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _serve(self):
        self._server = Server([ControlPlane(self), CommandRouter(self)])
        await self._server.start(sock=self._socket)

    async def end(self, box, status=Result.GENERIC_STATUS_TERMINATED):
        if box.result is None:
            # Commands are seen to die before the control plane knows why.
            await box.container.stop()
            box.result = {"status": status}

    async def pass_gate(self, name):
        while name in self.gates and not self.gates[name].is_set():
            await asyncio.sleep(0.01)

    def reset(self):
        for gate in self.gates.values():
            gate.set()
        for box in self.running:
            self.do(self.end(box))
        for state in (self.requests, self.refuse, self.gates, self.execs, self.dicts):
            state.clear()

    def close(self):
        self.reset()
        self._loop.call_soon_threadsafe(self._server.close)

    def new_root(self):
        return self.folder / uuid.uuid4().hex


class Service:
    """Serves each method that is named after an RPC. A dict stands for the response."""

    def __init__(self, state):
        self.state = state

    def __mapping__(self):
        service = self.proto.DESCRIPTOR.services_by_name[self.name]
        served = [rpc for rpc in service.methods if hasattr(self, rpc.name)]
        return {f"/{service.full_name}/{rpc.name}": self._handler(rpc) for rpc in served}

    def _handler(self, rpc):
        method = getattr(self, rpc.name)
        request_type, response_type = (
            getattr(self.proto, each.name, empty_pb2.Empty)
            for each in (rpc.input_type, rpc.output_type)
        )

        async def serve(stream):
            request = await stream.recv_message()
            self.state.requests[rpc.name].append(request)
            if self.proto is api and stream.metadata.get("x-modal-token-secret") != TOKEN_SECRET:
                raise GRPCError(Status.UNAUTHENTICATED, "Token not found")
            if self.state.refuse[rpc.name]:
                raise GRPCError(self.state.refuse[rpc.name].pop(), "refused by the stand-in")
            if rpc.server_streaming:
                async for fields in method(request):
                    await stream.send_message(response_type(**fields))
            else:
                # A client that hangs up does not undo what it asked for.
                fields = await asyncio.shield(method(request))
                await stream.send_message(response_type(**(fields or {})))

        shape = Cardinality((rpc.client_streaming, rpc.server_streaming))
        return Handler(serve, shape, request_type, response_type)


class ControlPlane(Service):
    proto, name = api, "ModalClient"

    async def ClientHello(self, request):
        return {}

    async def AppGetOrCreate(self, request):
        return {"app_id": f"ap-{request.app_name}"}

    async def AuthTokenGet(self, request):
        return {"token": _jwt()}

    async def EnvironmentGetOrCreate(self, request):
        metadata = {"name": "main", "settings": {"image_builder_version": "2025.06"}}
        return {"environment_id": "en-standin", "metadata": metadata}

    async def SecretGetOrCreate(self, request):
        metadata = {"keys": ["REGISTRY_USERNAME", "REGISTRY_PASSWORD"]}
        return {"secret_id": f"st-{request.deployment_name}", "metadata": metadata}

    async def DictGetOrCreate(self, request):
        return {"dict_id": f"di-{request.deployment_name}"}

    async def DictUpdate(self, request):
        self.state.dicts[request.dict_id].update({e.key: e.value for e in request.updates})
        return {"created": True}

    async def DictGet(self, request):
        value = self.state.dicts[request.dict_id].get(request.key)
        return {"found": value is not None, "value": value}

    async def DictPop(self, request):
        value = self.state.dicts[request.dict_id].pop(request.key, None)
        return {"found": value is not None, "value": value}

    async def DictContents(self, request):
        for key, value in list(self.state.dicts[request.dict_id].items()):
            yield {"key": key, "value": value}

    async def MountBatchedCheckExistence(self, request):
        missing = set(request.sha256_hex_hashes) - self.state.blobs.keys()
        return {"missing_sha256_hex_hashes": missing}

    async def MountPutFile(self, request):
        if request.WhichOneof("data_oneof"):
            self.state.blobs[request.sha256_hex] = request.data
        return {"exists": request.sha256_hex in self.state.blobs}

    async def MountGetOrCreate(self, request):
        files = {f.filename.lstrip("/"): self.state.blobs[f.sha256_hex] for f in request.files}
        id = f"mo-{hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:22]}"
        self.state.mounts[id] = files
        return {"mount_id": id}

    async def ImageGetOrCreate(self, request):
        images, recipe = self.state.images, request.image
        id = f"im-{hashlib.sha256(recipe.SerializeToString()).hexdigest()[:22]}"
        if id not in images:
            lines = list(recipe.dockerfile_commands)
            bases = dict.fromkeys(REGISTRY, self.state.base)
            if recipe.image_registry_config.secret_id == f"st-{REGISTRY_LOGIN}":
                bases[PRIVATE_IMAGE] = self.state.base
            bases |= {base.docker_tag: images[base.image_id] for base in recipe.base_images}
            tag = next(line.split()[1] for line in lines if line.startswith("FROM "))
            failure = f"manifest unknown: {tag}"
            if tag in bases:
                image = bases[tag].copy(self.state.new_root())
                failure = await build(image, lines, self.state.mounts.get(recipe.context_mount_id))
            if failure:
                result = {"status": Result.GENERIC_STATUS_FAILURE, "exception": failure}
                return {"image_id": id, "result": result}
            images[id] = image
        return {"image_id": id, "result": SUCCESS}

    async def ImageFromId(self, request):
        if request.image_id not in self.state.images:
            raise GRPCError(Status.NOT_FOUND, "no such image")
        return {"image_id": request.image_id}

    async def ImageDelete(self, request):
        await self.ImageFromId(request)
        del self.state.images[request.image_id]

    async def SandboxCreateV2(self, request):
        state, definition = self.state, request.definition
        if not 10 <= definition.timeout_secs <= 86400:
            raise GRPCError(Status.INVALID_ARGUMENT, "timeout must be between 10 s and 24 h")
        # The only rule for tags that the SDK states, which is for those of an app.
        if not all(re.fullmatch(r"[\w.-]{1,63}", w) for tag in _tags(request).items() for w in tag):
            raise GRPCError(Status.INVALID_ARGUMENT, "invalid tag")
        await self.ImageFromId(definition)
        await state.pass_gate("before create")
        image = state.images[definition.image_id].copy(state.new_root())
        id = f"sb-{uuid.uuid4().hex[:26]}"  # 22 characters would mean a V1 sandbox
        state.boxes[id] = box = Box(id, request, await Container.start(image))
        if image.entrypoint:  # It would run in place of the sandbox's command, and exit.
            await state.end(box, Result.GENERIC_STATUS_SUCCESS)
        asyncio.get_running_loop().call_later(
            definition.timeout_secs,
            lambda: asyncio.ensure_future(state.end(box, Result.GENERIC_STATUS_TIMEOUT)),
        )
        await state.pass_gate("after create")
        access = await self.SandboxGetCommandRouterAccess(request)
        return {"sandbox_id": id, "task_id": id, "command_router_access": access}

    async def SandboxListPage(self, request):
        found = [
            {"sandbox": {"id": box.id}}
            for box in self.state.running
            if box.request.app_id == request.app_id
            and _tags(request).items() <= _tags(box.request).items()
        ]
        return {"sandboxes": found}

    async def SandboxGetTaskIdV2(self, request):
        return {"task_id": request.sandbox_id}

    async def SandboxGetCommandRouterAccess(self, request):
        return {"url": self.state.url, "jwt": _jwt()}

    async def SandboxWaitV2(self, request):
        box, deadline = self.state.boxes[request.sandbox_id], time.monotonic() + request.timeout
        while box.result is None and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        return {"result": box.result}

    async def SandboxTerminateV2(self, request):
        await self.state.end(self.state.boxes[request.sandbox_id])


class Exec:
    """Both directions go by byte offset. Output ends only when every holder has closed it."""

    def __init__(self, command):
        self.output, self.ended, self.written = [bytearray(), bytearray()], [False, False], 0
        self.changed = [asyncio.Event(), asyncio.Event()]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, 0, stdin=pipe, stdout=pipe, stderr=pipe, env={"PATH": PATH}, process_group=0
        )
        self.exit = _on_thread(self.process.wait)
        for index, output in enumerate((self.process.stdout, self.process.stderr)):
            asyncio.get_running_loop().add_reader(output, self._pump, index, output)

    def _pump(self, index, pipe):
        if chunk := os.read(pipe.fileno(), 1 << 16):
            self.output[index] += chunk
        else:
            asyncio.get_running_loop().remove_reader(pipe)
            pipe.close()
            self.ended[index] = True
        self.changed[index].set()

    def write(self, offset, data, eof):
        fresh = memoryview(data)[self.written - offset :]
        while fresh:
            count = self.process.stdin.write(fresh)
            self.written, fresh = self.written + count, fresh[count:]
        if eof:
            self.process.stdin.close()


def _on_thread(function, *args):
    return asyncio.get_running_loop().run_in_executor(_THREADS, function, *args)


class CommandRouter(Service):
    """The protocol has no user, no pid and no way to signal a command."""

    proto, name = router, "TaskCommandRouter"

    def _container(self, request):
        box = self.state.boxes[request.task_id]
        if box.result is not None:
            raise GRPCError(Status.NOT_FOUND, "no such task")
        return box.container

    async def TaskExecStart(self, request):
        container = self._container(request)
        if request.exec_id in self.state.execs:  # The client picks the id, so this is a retry.
            return
        env = dict(request.env)
        for source in request.secret_sources:
            env.update(source.env.contents)
        running = Exec(container.enter(request.command_args, request.workdir, env))
        self.state.execs[request.exec_id] = running
        if request.timeout_secs:
            asyncio.get_running_loop().call_later(request.timeout_secs, running.process.kill)

    async def TaskExecStdioRead(self, request):
        running, offset = self.state.execs[request.exec_id], request.offset
        index = request.file_descriptor
        while offset < len(running.output[index]) or not running.ended[index]:
            running.changed[index].clear()
            if chunk := bytes(running.output[index][offset : offset + (1 << 16)]):
                offset += len(chunk)
                yield {"data": chunk}
            else:
                await running.changed[index].wait()

    async def TaskExecStdinWrite(self, request):
        self._container(request)
        running = self.state.execs[request.exec_id]
        try:
            await _on_thread(running.write, request.offset, request.data, request.eof)
        except (BrokenPipeError, ValueError):
            raise GRPCError(Status.FAILED_PRECONDITION, "stdin is closed") from None

    async def TaskExecWait(self, request):
        code = await self.state.execs[request.exec_id].exit
        return {"code": code} if code >= 0 else {"signal": -code}

    async def TaskSnapshotFilesystem(self, request):
        id = f"im-{uuid.uuid4().hex[:22]}"
        self.state.images[id] = self._container(request).image.copy(self.state.new_root())
        return {"image_id": id}
