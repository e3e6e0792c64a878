"""What one caller can cost the others, over gRPC and HTTP together, and the probes."""

import http.client
import json
import os
import resource
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

import grpc
import raw_grpc
from frontends import FrontendTest, eventually
from google.protobuf import descriptor_pb2, empty_pb2, unknown_fields
from local_server import BIN, held_address, serve

MIB = 1 << 20
ALICE, BOB = "the-key-of-alice-1", "the-key-of-bob-002"
GENERATE = "/tessera.v1.Inference/Generate"
CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
REFLECT = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"
QUICK_REQUEST = b"\x20\x01\x30\x40\x38\x40"  # One step at 64x64.
BAD_REQUEST = b"\x20\x00"  # No steps.


def text_field(number, text):
    return bytes([number << 3 | 2, len(text)]) + text.encode()


def fields_of(message, *path):
    """The values at those field numbers, one within the other."""
    if not path:
        return [message]
    found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    inner = (field.data for field in found if field.field_number == path[0])
    return [value for data in inner for value in fields_of(data, *path[1:])]


def open_channel(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def bearer(key):
    return {"authorization": f"Bearer {key}"} if key else {}


class KeyedTest(FrontendTest):
    @classmethod
    def setUpClass(cls):
        keys = Path(cls.enterClassContext(tempfile.TemporaryDirectory())) / "keys"
        keys.write_text(f"alice {ALICE}\n{BOB}\n")
        cls.flags += f" --api-keys-file {keys}"
        super().setUpClass()
        cls.channel = cls.enterClassContext(open_channel(cls.server.grpc))

    def cluster(self):
        return json.load(self.call("/api/cluster", headers=bearer(BOB)))

    def tearDown(self):
        super().tearDown()
        self.doCleanups()

    def start(self, key, request, **options):
        return self.channel.unary_stream(GENERATE)(request, 60, [*bearer(key).items()], **options)

    def outcome(self, key, request, **options):
        call = self.start(key, request, **options)
        try:
            list(call)
        except grpc.RpcError:
            return f"{call.code().name}: {call.details()}"
        return "OK"

    def raw(self):
        return self.enterContext(raw_grpc.Connection(self.server.grpc))

    def begin_upload(self, key, length):
        connection = self.connect()
        connection.putrequest("POST", "/api/generate")
        for header in (bearer(key) | {"Content-Length": length}).items():
            connection.putheader(*header)
        connection.endheaders()
        return connection


class Sharing(KeyedTest):
    flags = "--max-streams 4000"

    def test_nothing_is_read_without_a_key(self):
        connection = self.raw()
        for method, words in [
            (GENERATE, "needs an API key"),
            ("/tessera.v1.Inference/Complete", "needs an API key"),
            ("/tessera.v1.Inference/GetModelInfo", "needs an API key"),
            ("/tessera.v1.Inference/GetClusterInfo", "needs an API key"),
            ("/no.Such/Method", "there is no method"),
        ]:
            stream = connection.begin(method, "", 32 * MIB)
            self.assertLess(connection.send(stream, 32 * MIB), 65536)
            self.assertIn(words, connection.ending(stream))

    def test_a_message_is_cut_off_while_it_arrives(self):
        for method, key in [(CHECK, ""), (WATCH, ""), (REFLECT, ""), (GENERATE, ALICE)]:
            connection = self.raw()
            stream = connection.begin(method, key, 4000 * MIB)
            self.assertLess(connection.send(stream, 1000 * MIB), 1000 * MIB)
            self.assertIn("larger than max", connection.ending(stream))

    def test_stalled_probes_make_way(self):
        connection = self.raw()
        streams = [connection.begin(CHECK, "", 9) for _ in range(1024)]
        while not connection.endings:
            self.assertEqual(self.channel.unary_unary(CHECK)(b"", 60), SERVING)
            streams.append(connection.begin(CHECK, "", 9))
            connection.read()
        self.assertLess(min(connection.endings), streams[512])
        self.assertEqual(self.outcome(BOB, QUICK_REQUEST), "OK")

    def test_fields_are_counted_before_they_are_built(self):
        self.assertIn("loras: a request has at most", self.outcome(ALICE, b"\x7a\x00" * MIB))
        for path, body, words in [
            ("/api/generate", b'{"loras": [' + b"{}," * 10**5 + b"{}]}", "at most 1024 values"),
            ("/api/complete", b"{'prompt': '\"', stop: [" + b"''," * 2000, "at most 1024 values"),
            ("/v1/images/generations", b'{"prompt":' * 17, "at most 16 levels"),
            ("/api/generate", {"prompt": '\\",[{' * 2000, "steps": 0}, "steps 0"),
        ]:
            self.assert_refused(self.call(path, body, bearer(ALICE)), 400, words)
        as_form = bearer(ALICE) | {"Content-Type": "multipart/form-data; boundary=b"}
        self.assert_refused(self.call("/api/generate", b"[" * 17, as_form), 400, "16 levels")

    def test_compressed_requests_are_served_within_the_limit(self):
        request = text_field(1, "a" * 100) + QUICK_REQUEST
        for compression in [grpc.Compression.Gzip, grpc.Compression.Deflate]:
            self.assertEqual(self.outcome(ALICE, request, compression=compression), "OK")
        with self.assertRaisesRegex(grpc.RpcError, r"larger than max \(16384"):
            self.channel.unary_unary(CHECK)(bytes(MIB), compression=grpc.Compression.Gzip)

    def test_a_key_has_its_share_of_the_arriving_bytes(self):
        uploads = [self.raw() for _ in range(4)]
        for upload in uploads:
            self.assertEqual(
                upload.send(upload.begin(GENERATE, ALICE, 32 * MIB), 31 * MIB), 31 * MIB
            )
        time.sleep(0.3)  # Until the uploads are metered, the next body could take their room.
        spaces = b" " * 8 * MIB
        eventually(lambda: self.call("/api/generate", spaces, bearer(ALICE)).status == 429)
        fifth = self.raw()
        stream = fifth.begin(GENERATE, ALICE, 32 * MIB)
        fifth.send(stream, 31 * MIB)
        self.assertIn("this key's share", fifth.ending(stream))
        self.assertEqual(self.outcome(ALICE, QUICK_REQUEST), "OK")
        self.assertIn("not a GenerateRequest", self.outcome(BOB, bytes(32 * MIB)))

    def test_a_key_has_its_share_of_the_streams(self):
        connection = self.raw()
        # Nothing else asks meanwhile: a call that held a place would have one of these refused.
        for _ in range(2001):
            connection.begin(GENERATE, ALICE, 9)
        while not connection.endings:
            connection.read()
        self.assertIn("this key's share", self.outcome(ALICE, BAD_REQUEST))
        self.assertEqual(self.call("/api/generate", b"", bearer(ALICE)).status, 429)
        self.assertEqual(self.outcome(BOB, QUICK_REQUEST), "OK")
        self.doCleanups()
        eventually(lambda: "steps 0" in self.outcome(ALICE, BAD_REQUEST))

    def test_many_calls_at_once_on_one_connection_are_all_read(self):
        large = b"\xfa\x07\x80\x80\x80\x04" + bytes(8 * MIB) + BAD_REQUEST  # An unknown field.
        calls = [self.start(BOB, request) for request in [large] * 20 + [BAD_REQUEST] * 1000]
        self.assertEqual({call.details()[:7] for call in calls}, {"steps 0"})

    def test_stalled_calls_are_passed_on_their_own_connection(self):
        connection = self.raw()
        for _ in range(8):
            connection.begin(GENERATE, ALICE, 9)
        stream = connection.begin(GENERATE, ALICE, 2, BAD_REQUEST)
        self.assertIn("steps 0", connection.ending(stream))

    def test_health_and_reflection_need_no_key(self):
        check = self.channel.unary_unary(CHECK)
        self.assertEqual(check(text_field(1, "tessera.v1.Inference")), SERVING)
        self.assertRaisesRegex(grpc.RpcError, "NOT_FOUND", check, text_field(1, "other"))
        reflect = self.channel.stream_stream(REFLECT)
        [listed, unknown] = reflect(iter([text_field(7, ""), text_field(4, "no.Such")]))
        self.assertEqual(fields_of(unknown, 7, 1), [grpc.StatusCode.NOT_FOUND.value[0]])
        services = [name.decode() for name in fields_of(listed, 6, 1, 1)]
        self.assertIn("tessera.v1.Inference", services)
        for name in services:
            [reply] = reflect(iter([text_field(4, name)]))
            file = descriptor_pb2.FileDescriptorProto.FromString(fields_of(reply, 4, 1)[0])
            self.assertEqual(f"{file.package}.{file.service[0].name}", name)


class Deadline(KeyedTest):
    flags = "--upload-timeout 2"

    def test_an_upload_that_does_not_end_is_ended(self):
        slow, stalled = self.begin_upload(ALICE, 2), self.begin_upload(ALICE, 2)
        connection = self.raw()
        for stream in [connection.begin(GENERATE, ALICE, 9), connection.begin(CHECK, "", 9)]:
            self.assertIn("did not arrive whole within 2 s", connection.ending(stream))
        time.sleep(0.5)  # HTTP looks at its deadlines four times a second.
        slow.send(b"{}")
        self.assert_refused(slow.getresponse(), 408, "--upload-timeout")
        stalled.sock.settimeout(20)  # Less than it takes to be closed as idle.
        self.assertRaises(http.client.RemoteDisconnected, stalled.getresponse)


class Connections(unittest.TestCase):
    def test_keyless_ones_cannot_use_up_the_descriptors(self):
        keys = Path(self.enterContext(tempfile.TemporaryDirectory())) / "keys"
        keys.write_text(ALICE)
        limit, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.addCleanup(resource.setrlimit, resource.RLIMIT_NOFILE, (limit, most))
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        server = self.enterContext(serve(f"--device cpu --threads 1 --api-keys-file {keys}"))
        known = self.enterContext(raw_grpc.Connection(server.grpc))
        known.ending(known.begin(GENERATE, ALICE, 2, BAD_REQUEST))
        count = min(most // 4, 4096) + 100
        idle = [
            self.enterContext(socket.create_connection(address.split(":"), timeout=20))
            for address in [server.grpc, server.http] * (count // 2)
        ]
        for oldest in idle[:2]:
            oldest.makefile("rb").read()  # To its end.
        self.assertEqual(server.get("/healthz"), "ok\n")
        self.assertIn("steps 0", known.ending(known.begin(GENERATE, ALICE, 2, BAD_REQUEST)))


class Probes(unittest.TestCase):
    def test_they_fail_while_the_event_loop_is_stuck(self):
        pipe = Path(self.enterContext(tempfile.TemporaryDirectory())) / "ready"
        os.mkfifo(pipe)  # The loop writes it once the model is loaded, and waits for a reader.
        rpc, web = self.enterContext(held_address()), self.enterContext(held_address())
        flags = f"--device cpu --threads 1 --listen {rpc} --http {web} --ready-file {pipe}"
        server = self.enterContext(subprocess.Popen([BIN / "tessera-server", *flags.split()]))
        self.addCleanup(server.kill)
        channel = self.enterContext(open_channel(rpc))
        watch = channel.unary_stream(WATCH)(b"", 120, wait_for_ready=True)
        self.assertEqual(next(watch), NOT_SERVING)

        def probe(path):
            with socket.create_connection(web.split(":"), timeout=60) as connection:
                connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
                connection.shutdown(socket.SHUT_WR)
                return connection.makefile().read()

        eventually(lambda: "stuck" in probe("/healthz"))
        self.assertRegex(probe("/readyz"), r"(?s) 503 .*stuck")
        self.assertEqual(channel.unary_unary(CHECK)(b"", 60), NOT_SERVING)
        pipe.read_text()
        self.assertEqual(next(watch), SERVING)
        self.assertRegex(probe("/healthz") + probe("/readyz"), r"(?s) 200 .*ok\n.* 200 .*ready\n")


if __name__ == "__main__":
    unittest.main()
