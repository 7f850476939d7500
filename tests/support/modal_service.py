"""Modal's gRPC service on loopback, for the real client. A sandbox's command runs locally."""

import asyncio
import socket
import sys
import threading
from contextlib import suppress
from functools import partial
from subprocess import PIPE

from google.protobuf.message_factory import GetMessageClass
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server
from modal_proto import api_pb2, task_command_router_pb2

TOKEN = {"MODAL_TOKEN_ID": "ak-loopback", "MODAL_TOKEN_SECRET": "as-loopback"}


class ModalService:
    """Each method named like an RPC takes its request, and yields the fields of its replies."""

    def __init__(self):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.build_result = {"status": "GENERIC_STATUS_SUCCESS"}
        self.image_is_built = self.gpu_is_free = True
        self._requests, self._processes = [], {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._thread.join()

    def seen(self, name):
        return [request for method, request in self._requests if method == name]

    def __mapping__(self):
        """What grpclib asks a service for: the handler of each path."""
        files = api_pb2.DESCRIPTOR, task_command_router_pb2.DESCRIPTOR
        return {
            f"/{service.full_name}/{method.name}": Handler(
                partial(self._answer, method.name, GetMessageClass(method.output_type)),
                Cardinality.UNARY_STREAM if method.server_streaming else Cardinality.UNARY_UNARY,
                GetMessageClass(method.input_type),
                GetMessageClass(method.output_type),
            )
            for file in files
            for service in file.services_by_name.values()
            for method in service.methods
            if hasattr(self, method.name)
        }

    async def _serve(self):
        server = Server([self])
        await server.start(sock=self._socket)
        await asyncio.to_thread(self._closing.wait)
        server.close()
        for task in self._processes:
            await self._end(task)

    async def _answer(self, name, reply_type, stream):
        token = stream.metadata.get("x-modal-token-id")  # the command router gets none
        if token not in (None, TOKEN["MODAL_TOKEN_ID"]):
            raise GRPCError(Status.UNAUTHENTICATED, "Token not found")
        request = await stream.recv_message()
        self._requests.append((name, request))
        async for fields in getattr(self, name)(request):
            await stream.send_message(reply_type(**fields))

    async def _end(self, task):
        with suppress(KeyError, ProcessLookupError):
            self._processes[task].kill()
            await self._processes[task].wait()

    async def AppGetOrCreate(self, request):
        yield {"app_id": "ap-1"}

    async def EnvironmentGetOrCreate(self, request):
        settings = {"image_builder_version": "2025.06"}
        yield {"environment_id": "en-1", "metadata": {"name": "main", "settings": settings}}

    async def MountGetOrCreate(self, request):
        yield {"mount_id": "mo-1"}

    async def VolumeGetOrCreate(self, request):
        yield {"volume_id": "vo-1"}

    async def ImageGetOrCreate(self, request):
        yield {"image_id": f"im-{len(self.seen('ImageGetOrCreate'))}"}

    async def ImageJoinStreaming(self, request):
        while not self.image_is_built:
            await asyncio.sleep(0.01)
        yield {"result": self.build_result}

    async def SandboxCreate(self, request):
        # The client tells the kind of a sandbox by the length of its id.
        yield {"sandbox_id": f"sb-{len(self.seen('SandboxCreate')):022}"}

    async def SandboxGetTaskId(self, request):
        yield {"task_id": f"ta-{request.sandbox_id}"} if self.gpu_is_free else {}

    async def SandboxTerminate(self, request):
        await self._end(f"ta-{request.sandbox_id}")
        yield {}

    async def TaskGetCommandRouterAccess(self, request):
        yield {"url": self.url, "jwt": "loopback"}

    async def TaskExecStart(self, request):
        self._processes[request.task_id] = await asyncio.create_subprocess_exec(
            sys.executable, *request.command_args[1:], stdin=PIPE, stdout=PIPE, stderr=PIPE
        )
        yield {}

    async def TaskExecStdinWrite(self, request):
        self._processes[request.task_id].stdin.write(request.data)
        yield {}

    async def TaskExecStdioRead(self, request):
        process = self._processes[request.task_id]
        stdout = task_command_router_pb2.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT
        pipe = process.stdout if request.file_descriptor == stdout else process.stderr
        while data := await pipe.read(1 << 16):
            yield {"data": data}
