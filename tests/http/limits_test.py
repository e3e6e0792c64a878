"""The HTTP port under overload, with clients that go or stall, with keys, and while stopping."""

import json
import os
import signal
import socket
import ssl
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

from frontends import ENDLESS, QUICK, FrontendTest, events_of, eventually, image_of, openai
from local_server import BIN

MIB = 1 << 20
ONE_ENDLESS = ENDLESS | {"count": 1, "width": 512, "height": 512}
ONE_STEP = {"prompt": "", "size": "64x64", "extra_body": {"num_inference_steps": 1}}


class Limits(FrontendTest):
    flags = "--max-batch 1 --max-queue 1 --max-streams 10"

    def cancelled(self):
        return self.server.series('tessera_requests_total.*outcome="cancelled"')[0]

    def begin_upload(self, length, headers=None):
        connection = self.connect()
        connection.putrequest("POST", "/api/generate")
        for header in ({"Content-Length": length} | (headers or {})).items():
            connection.putheader(*header)
        connection.endheaders()
        return connection

    def status_of_empty_request(self):
        """400 from a server that has room for it."""
        return self.call("/api/generate", b"").status

    def test_full_queue_says_when_to_retry(self):
        for _ in range(2):
            self.assertEqual(self.call("/api/generate", ONE_ENDLESS).status, 200)
        with self.assertRaisesRegex(openai.RateLimitError, "the queue is full") as caught:
            self.client.images.generate(**ONE_STEP)
        self.assertGreaterEqual(int(caught.exception.response.headers["Retry-After"]), 1)

    def test_streams_count_with_grpcs(self):
        uploads = [self.begin_upload(2) for _ in range(10)]
        eventually(lambda: self.status_of_empty_request() == 429)
        with self.assertRaisesRegex(RuntimeError, "10 open streams"):
            self.server.generate("--steps 1 --size 64x64 --retry-for 0")
        uploads[0].close()
        eventually(lambda: self.status_of_empty_request() == 400)

    def test_refused_callers_take_no_stream(self):
        for _ in range(10):
            self.begin_upload(2, {"Origin": "http://site.example"})
        self.server.get("/healthz")
        self.assertEqual(self.status_of_empty_request(), 400)

    def test_going_away_cancels(self):
        images = {"prompt": "", "size": "512x512", "num_inference_steps": 1000}
        for path, body, resets in [
            ("/api/generate", ONE_ENDLESS, False),
            ("/v1/images/generations", images, False),
            ("/v1/images/generations", images, True),
        ]:
            expected = self.cancelled() + 1
            connection = self.send(path, body)
            self.await_load(running=1)
            if resets:
                linger = struct.pack("ii", 1, 0)
                connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            connection.close()
            self.await_load(running=0)
            self.assertEqual(self.cancelled(), expected)

    def test_client_that_does_not_read_holds_up_nobody(self):
        slow = self.connect()
        slow.sock = socket.socket()
        slow.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        # Small segments keep the server's socket buffer small too, so that its writes stall.
        slow.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        slow.sock.connect((slow.host, slow.port))
        slow.request("POST", "/api/generate", json.dumps({"steps": 1, "guidance": 1, "count": 3}))
        reply = slow.getresponse()
        self.await_load(running=0)
        self.assertEqual(len(self.client.images.generate(**ONE_STEP).data), 1)
        self.assertEqual(sum("image" in event for event in events_of(reply)), 3)

    def test_long_bodies_are_refused(self):
        words = f"at most {32 * MIB} bytes"
        for upload in [
            self.begin_upload(1 << 40),
            self.begin_upload(33 * MIB, {"Expect": "100-continue"}),
            self.send("/api/generate", bytes(33 * MIB)),
            self.send("/api/generate", (bytes(MIB) for _ in range(33))),
        ]:
            self.assert_refused(upload.getresponse(), 413, words)
        self.assert_refused(self.call("/api/tokens", bytes(2 * MIB)), 413, str(MIB))

    def has_read_all(self):
        port = f":{int(self.server.http.rpartition(':')[2]):04X} "
        sockets = [line for line in Path("/proc/net/tcp").read_text().splitlines() if port in line]
        return all(line.split()[4] == "00000000:00000000" for line in sockets)

    def test_buffered_bodies_are_bounded_and_probes_pass_them(self):
        uploads = [self.begin_upload(32 * MIB) for _ in range(8)]
        for upload in uploads:
            upload.send(bytes(32 * MIB - 1))
            self.assertEqual(self.server.get("/healthz"), "ok\n")
        eventually(self.has_read_all)  # Or the next body could take the last upload's room.
        self.assertEqual(self.call("/api/generate", bytes(MIB)).status, 429)
        self.assertEqual(self.call("/api/generate", bytes(9)).status, 400)
        uploads[0].close()
        eventually(lambda: self.call("/api/generate", bytes(MIB)).status == 400)

    def test_one_connection_serves_many_requests(self):
        connection = self.connect()
        for body, status in [(QUICK, 200), ({"steps": 0}, 400), (QUICK, 200)]:
            connection.request("POST", "/api/generate", json.dumps(body))
            reply = connection.getresponse()
            self.assertEqual((reply.status, reply.will_close), (status, False))
            reply.read()


class Guarded(unittest.TestCase):
    def test_keys_tls_and_stopping(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "keys").write_text("the-first-api-key\n")
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        command += " -subj /CN=server -addext subjectAltName=IP:127.0.0.1 -out pem -keyout key"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        flags = "--api-keys-file keys --tls-cert pem --tls-key key"
        # Not through serve, whose servers do not drain.
        flags += " --device cpu --listen 127.0.0.1:0 --http 127.0.0.1:0 --ready-file ready"
        command = [BIN / "tessera-server", *flags.split(), "--threads=1", "--drain-timeout=120"]
        server = self.enterContext(subprocess.Popen(command, cwd=folder))
        self.addCleanup(server.kill)
        eventually((folder / "ready").exists)
        ready = json.loads((folder / "ready").read_text())
        trust = ssl.create_default_context(cafile=folder / "pem")
        http = self.enterContext(openai.DefaultHttpxClient(verify=trust, trust_env=False))
        url = f"https://{ready['http']}"
        client = openai.OpenAI(
            base_url=f"{url}/v1", api_key="the-first-api-key", max_retries=0, http_client=http
        )

        stranger = client.with_options(api_key="a-guess")
        self.assertRaises(openai.AuthenticationError, stranger.models.list)
        self.assertRaises(openai.AuthenticationError, stranger.images.generate, prompt="")
        with self.assertRaises(openai.AuthenticationError):
            stranger.images.edit(prompt="", image=bytes(4 * MIB))
        for path, status in [("/", 200), ("/api/model", 401), ("/api/cluster", 401)]:
            self.assertEqual(http.get(url + path).status_code, status)
        self.assertEqual(http.post(f"{url}/api/generate", json=QUICK).status_code, 401)

        # Frozen workers keep requests open. Draining waits for them, until SIGINT.
        [worker] = ready["worker_pids"]
        os.kill(worker, signal.SIGSTOP)
        quick = client.images.generate(**ONE_STEP, stream=True)
        endless = client.images.generate(
            prompt="", stream=True, extra_body={"num_inference_steps": 1000}
        )
        server.terminate()
        eventually(lambda: http.get(f"{url}/readyz").status_code == 503)
        with self.assertRaisesRegex(openai.InternalServerError, "503.*stopping"):
            client.images.generate(**ONE_STEP)
        os.kill(worker, signal.SIGCONT)
        [done] = quick
        self.assertEqual(image_of(done.b64_json).size, (64, 64))
        server.send_signal(signal.SIGINT)
        with self.assertRaisesRegex(openai.APIError, "the server is stopping"):
            list(endless)
        self.assertEqual(server.wait(), 0)


if __name__ == "__main__":
    unittest.main()
