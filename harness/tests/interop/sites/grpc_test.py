"""A gRPC server on a port, and a client that calls it through the proxy. Messages are plain bytes."""

import os
import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

port, proxy, certificate = sys.argv[1:]


def once(request, context):
    context.set_trailing_metadata([("seen", dict(context.invocation_metadata())["token"])])
    return request


def refuse(request, context):
    context.abort(grpc.StatusCode.PERMISSION_DENIED, "not you")


def chat(requests, context):
    yield b"welcome"
    yield from requests


methods = {
    "Once": grpc.unary_unary_rpc_method_handler(once),
    "Refuse": grpc.unary_unary_rpc_method_handler(refuse),
    "Chat": grpc.stream_stream_rpc_method_handler(chat),
}
server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("test.Echo", methods)])
server.add_insecure_port(f"127.0.0.1:{port}")
server.start()

with open(certificate, "rb") as file:
    channel = grpc.secure_channel(proxy, grpc.ssl_channel_credentials(file.read()))

for message in [b"", b"hello", os.urandom(3_000_000)]:
    reply, call = channel.unary_unary("/test.Echo/Once").with_call(message, metadata=[("token", "t")])
    assert reply == message and dict(call.trailing_metadata())["seen"] == "t"

refusal = channel.unary_unary("/test.Echo/Refuse").future(b"").exception()
assert (refusal.code(), refusal.details()) == (grpc.StatusCode.PERMISSION_DENIED, "not you"), refusal

lines = queue.Queue()
replies = channel.stream_stream("/test.Echo/Chat")(iter(lines.get, None))
assert next(replies) == b"welcome"
for line in [b"one", b"two"]:
    lines.put(line)
    assert next(replies) == line
lines.put(None)
assert list(replies) == [] and replies.code() == grpc.StatusCode.OK

channel.close()
server.stop(0)
print("all calls are right")
