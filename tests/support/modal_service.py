"""Modal's gRPC service on loopback, for the real client. A sandbox's command runs locally."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
from google.protobuf.message_factory import GetMessageClass
from modal_proto import api_pb2, task_command_router_pb2

TOKEN = {"MODAL_TOKEN_ID": "ak-loopback", "MODAL_TOKEN_SECRET": "as-loopback"}
SUCCESS = {"status": "GENERIC_STATUS_SUCCESS"}


class ModalService:
    """Each method named like an RPC takes its request, and returns its reply's fields."""

    def __init__(self):
        self._server = grpc.server(ThreadPoolExecutor(16))
        for module in (api_pb2, task_command_router_pb2):
            for service in module.DESCRIPTOR.services_by_name.values():
                served = {
                    m.name: self._handler(m) for m in service.methods if hasattr(self, m.name)
                }
                handlers = grpc.method_handlers_generic_handler(service.full_name, served)
                self._server.add_generic_rpc_handlers([handlers])
        self.url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self.build_result = SUCCESS
        self.image_is_built, self.gpu_is_free = threading.Event(), threading.Event()
        self.image_is_built.set()
        self.gpu_is_free.set()
        self._requests, self._processes = [], {}

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self.image_is_built.set()
        for process in self._processes.values():
            with suppress(BrokenPipeError), process:
                process.kill()
        self._server.stop(0).wait()

    def seen(self, name):
        return [request for method, request in self._requests if method == name]

    def _handler(self, method):
        request_type, reply_type = map(GetMessageClass, (method.input_type, method.output_type))

        def handle(request, context):
            token = dict(context.invocation_metadata()).get("x-modal-token-id")
            if token not in (None, TOKEN["MODAL_TOKEN_ID"]):  # the command router gets none
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "Token not found")
            self._requests.append((method.name, request))
            return getattr(self, method.name)(request)

        streams = method.server_streaming
        kind = (
            grpc.unary_stream_rpc_method_handler if streams else grpc.unary_unary_rpc_method_handler
        )
        return kind(
            handle, request_type.FromString, lambda fields: reply_type(**fields).SerializeToString()
        )

    def AppGetOrCreate(self, request):
        return {"app_id": "ap-1"}

    def EnvironmentGetOrCreate(self, request):
        settings = {"image_builder_version": "2025.06"}
        return {"environment_id": "en-1", "metadata": {"name": "main", "settings": settings}}

    def MountGetOrCreate(self, request):
        return {"mount_id": "mo-1"}

    def VolumeGetOrCreate(self, request):
        return {"volume_id": "vo-1"}

    def ImageGetOrCreate(self, request):
        return {"image_id": f"im-{len(self.seen('ImageGetOrCreate'))}"}

    def ImageJoinStreaming(self, request):
        self.image_is_built.wait()
        yield {"result": self.build_result}

    def SandboxCreate(self, request):
        # The client tells the kind of a sandbox by the length of its id.
        return {"sandbox_id": f"sb-{len(self.seen('SandboxCreate')):022}"}

    def SandboxGetTaskId(self, request):
        return {"task_id": f"ta-{request.sandbox_id}"} if self.gpu_is_free.is_set() else {}

    def SandboxTerminate(self, request):
        if process := self._processes.get(f"ta-{request.sandbox_id}"):
            process.kill()
        return {}

    def TaskGetCommandRouterAccess(self, request):
        return {"url": self.url, "jwt": "loopback"}

    def TaskExecStart(self, request):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, *request.command_args[1:]]
        self._processes[request.task_id] = subprocess.Popen(command, **pipes)
        return {}

    def TaskExecStdinWrite(self, request):
        stdin = self._processes[request.task_id].stdin
        stdin.write(request.data)
        stdin.flush()
        return {}

    def TaskExecStdioRead(self, request):
        process = self._processes[request.task_id]
        stdout = task_command_router_pb2.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT
        pipe = process.stdout if request.file_descriptor == stdout else process.stderr
        while data := os.read(pipe.fileno(), 1 << 16):
            yield {"data": data}
