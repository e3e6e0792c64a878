"""A tessera.v1.Inference on loopback that answers each try from a script."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.duration_pb2 import Duration
from PIL import Image
from tessera_diffusion import proto

LOST = (grpc.StatusCode.UNAVAILABLE, "stopping", b"")
HANG = "until cancelled"
REQUESTS = {
    "Generate": proto.GenerateRequest,
    "Complete": proto.CompleteRequest,
    "CountTokens": proto.CountTokensRequest,
}


def overloaded(seconds):
    """With a google.rpc.Status that holds a RetryInfo, spelt out byte by byte."""

    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    duration = Duration(seconds=int(seconds), nanos=round(seconds % 1 * 1e9)).SerializeToString()
    detail = field(1, b"type.googleapis.com/google.rpc.RetryInfo") + field(2, field(1, duration))
    return (grpc.StatusCode.RESOURCE_EXHAUSTED, "the queue is full", field(3, detail))


def png(grey):
    file = io.BytesIO()
    Image.new("RGB", (8, 8), (grey,) * 3).save(file, "PNG")
    return file.getvalue()


def image_events(grey, index=0, frame=0, file=None, mime_type="image/png"):
    """An announcement and two chunks."""
    file = file or png(grey)
    header = proto.Image(
        index=index, frame=frame, seed=7 + index, mime_type=mime_type, byte_count=len(file)
    )
    chunks = [proto.ImageChunk(index=index, data=data) for data in (file[:20], file[20:])]
    return [
        proto.GenerateResponse(image=header),
        *(proto.GenerateResponse(chunk=c) for c in chunks),
    ]


def step(number):
    """Its progress and its preview."""
    return [
        proto.GenerateResponse(progress=proto.Progress(completed_steps=number)),
        proto.GenerateResponse(preview=proto.Preview(completed_steps=number, data=png(0))),
    ]


def summary(**settings):
    return proto.GenerateResponse(summary=proto.Summary(settings=settings))


def pieces(*texts):
    return [proto.CompleteResponse(piece={"text": t, "token": sum(t.encode())}) for t in texts]


class FakeService(grpc.GenericRpcHandler):
    def __init__(self, *scripts):
        """A script is a list of messages, which may end in a status or HANG. The last repeats.

        It may also be a function that makes such a list of the request.
        """
        self.info = {
            "GetModelInfo": proto.ModelInfo(),
            "GetClusterInfo": proto.ClusterInfo(),
            "ListAdapters": proto.AdapterList(),
        }
        self.others = {}  # The ModelInfo of each model but the default, by name.
        self.model_list = proto.ModelList()
        self.is_earlier_release = False  # Which has no ListModels, and reads no `model`.
        self.calls = []  # The name of each.
        self.scripts = scripts
        self.requests = []
        self.metadata = []
        self.cancelled = threading.Event()
        self._server = grpc.server(ThreadPoolExecutor(8), handlers=[self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *exception):
        self._server.stop(grace=1).wait()

    def service(self, details):
        method = details.method.removeprefix("/tessera.v1.Inference/")
        self.calls.append(method)
        if method == "ListModels":
            reply = self.model_list.SerializeToString()
            handler = grpc.unary_unary_rpc_method_handler(lambda request, context: reply)
            return None if self.is_earlier_release else handler
        if method == "GetModelInfo":
            read = proto.GetModelInfoRequest.FromString
            return grpc.unary_unary_rpc_method_handler(self._describe, read)
        if method in self.info:
            reply = self.info[method].SerializeToString()
            return grpc.unary_unary_rpc_method_handler(lambda request, context: reply)
        return grpc.unary_stream_rpc_method_handler(self._answer, REQUESTS[method].FromString)

    def _describe(self, request, context):
        default = self.info["GetModelInfo"]
        if self.is_earlier_release or request.model in ("", default.name):
            return default.SerializeToString()
        if request.model not in self.others:
            message = f"model {request.model}: must be one of {', '.join(self.others)}"
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, message)
        return self.others[request.model].SerializeToString()

    def _named(self, response, request):
        """A summary gets the model's name."""
        if self.is_earlier_release or not hasattr(response, "summary"):
            return response
        named = type(response).FromString(response.SerializeToString())
        if named.HasField("summary"):
            named.summary.model = request.model or self.info["GetModelInfo"].name
        return named

    def _answer(self, request, context):
        script = self.scripts[min(len(self.requests), len(self.scripts) - 1)]
        self.requests.append(request)
        self.metadata.append(dict(context.invocation_metadata()))
        script = script(request) if callable(script) else script
        if HANG in script:
            context.add_callback(self.cancelled.set)
        for entry in script:
            if entry is HANG:
                self.cancelled.wait(60)
            elif isinstance(entry, tuple):
                code, message, details = entry
                context.set_trailing_metadata([("grpc-status-details-bin", details)])
                context.abort(code, message)
            elif isinstance(entry, bytes):
                yield entry
            else:
                yield self._named(entry, request).SerializeToString()
