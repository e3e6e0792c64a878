"""Enough of HTTP/2 to send part of a gRPC message, which no gRPC client will do."""

import contextlib
import socket
import struct

DATA, HEADERS, RESET, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
FRAME_BYTES = 1 << 14


class Connection(contextlib.AbstractContextManager):
    def __init__(self, address):
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host.strip("[]"), int(port)), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.first_window = 65535
        self.credit = {0: 0}  # By stream, beyond the first window. 0 is the connection.
        self.endings = {}  # By stream: its last headers, in which the status's message is plain.
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.write(SETTINGS, 0, 0)

    def __exit__(self, *_):
        self.input.close()
        self.socket.close()

    def write(self, kind, flags, stream, payload=b""):
        head = len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream)
        self.socket.sendall(head + payload)

    def read(self):
        length, kind, flags, stream = struct.unpack(">3sBBI", self.input.read(9))
        payload = self.input.read(int.from_bytes(length))
        if kind == WINDOW_UPDATE:
            self.credit[stream] += int.from_bytes(payload)
        elif kind == RESET or (kind == HEADERS and flags & 1):
            self.endings.setdefault(stream, payload.decode("latin-1"))
        elif kind == SETTINGS and not flags:
            self.first_window = dict(struct.iter_unpack(">HI", payload)).get(4, self.first_window)
            self.write(SETTINGS, 1, 0)
        elif kind == PING and not flags:
            self.write(PING, 1, 0, payload)

    def begin(self, method, key, length, start=b""):
        """Opens a call and says how long its message is. Returns the stream."""
        stream = 2 * len(self.credit) - 1
        self.credit[stream] = 0
        headers = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "test"}
        headers |= {"content-type": "application/grpc", "te": "trailers"}
        headers |= {"authorization": f"Bearer {key}"} if key else {}
        fields = (f"\0{len(name):c}{name}{len(text):c}{text}" for name, text in headers.items())
        self.write(HEADERS, 4, stream, "".join(fields).encode())
        self.send(stream, 5 + len(start), struct.pack(">BI", 0, length) + start)
        return stream

    def send(self, stream, count, filler=bytes(FRAME_BYTES)):
        """Returns how many bytes the server took before it ended the call."""
        sent = 0
        while sent < count and stream not in self.endings:
            size = min(count - sent, FRAME_BYTES)
            if size > min(65535 + self.credit[0], self.first_window + self.credit[stream]):
                self.read()
                continue
            self.write(DATA, 0, stream, filler[:size])
            self.credit[0] -= size
            self.credit[stream] -= size
            sent += size
        return sent

    def ending(self, stream):
        while stream not in self.endings:
            self.read()
        return self.endings[stream]
