"""A low-overhead mock provider that returns one workload's reply to every call."""

import asyncio
import asyncio.sslproto
import re
import ssl
import subprocess
import threading
from pathlib import Path
from typing import Self, cast

from bench.workloads import Reply, Workload

CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)

# asyncio's default buffer of 256 KiB per TLS connection would total gigabytes.
asyncio.sslproto.SSLProtocol.max_size = 16384


def frame_reply(reply: Reply) -> list[bytes]:
    """Returns `reply` with HTTP/1.1 framing, one element per socket write."""
    head = b"HTTP/1.1 %d Bench\r\ncontent-type: " % reply.status
    if not reply.streamed:
        (body,) = reply.chunks
        return [head + b"application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)]
    writes = [b"%x\r\n%b\r\n" % (len(event), event) for event in reply.chunks]
    writes[0] = head + b"text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n" + writes[0]
    if not reply.interrupted:
        writes[-1] += b"0\r\n\r\n"
    return writes if reply.chunk_interval else [b"".join(writes)]


def create_self_signed_context(certificate: Path) -> ssl.SSLContext:
    key = certificate.with_suffix(".key")
    command = [
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"),
        *("-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"),
        *("-keyout", str(key), "-out", str(certificate)),
    ]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


class Upstream:
    """Serves on a dedicated thread for the duration of a `with` block."""

    def __init__(self, workload: Workload, certificate: Path) -> None:
        self.default_reply = (workload.reply, frame_reply(workload.reply))
        self.by_request_size = (
            {len(workload.request): (workload.fault, frame_reply(workload.fault))} if workload.fault else {}
        )
        self.transports: set[asyncio.Transport] = set()
        self.calls = 0
        self.writes_sent = 0
        tls = create_self_signed_context(certificate) if workload.tls else None
        self.loop = asyncio.new_event_loop()
        self._server = self.loop.run_until_complete(
            self.loop.create_server(lambda: Connection(self), "127.0.0.1", 0, backlog=1024, ssl=tls)
        )
        self.port: int = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self.loop.run_forever)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self._server.close()
        for transport in list(self.transports):
            transport.abort()
        self.loop.run_until_complete(asyncio.sleep(0))
        self.loop.close()


class Connection(asyncio.Protocol):
    """Assumes Content-Length framing and no pipelining, which is true of both proxies."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._head = b""
        self._remaining_bytes = 0
        self._reply, self._writes = upstream.default_reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._upstream.transports.add(self._transport)

    def connection_lost(self, _: Exception | None) -> None:
        self._upstream.transports.discard(self._transport)

    def data_received(self, data: bytes) -> None:
        if self._remaining_bytes:
            self._remaining_bytes -= len(data)
        else:
            self._head += data
            end = self._head.find(b"\r\n\r\n")
            if end < 0:
                return
            length = CONTENT_LENGTH.search(self._head, 0, end)
            if length is None:
                raise ValueError("the proxy sent a request without Content-Length")
            self._remaining_bytes = int(length[1]) - (len(self._head) - end - 4)
            self._head = b""
            self._reply, self._writes = self._upstream.by_request_size.get(
                int(length[1]), self._upstream.default_reply
            )
        if not self._remaining_bytes:
            self._upstream.calls += 1
            self._send(0)

    def _send(self, index: int) -> None:
        if self._transport.is_closing():
            return
        self._transport.write(self._writes[index])
        self._upstream.writes_sent += 1
        if index + 1 < len(self._writes):
            self._upstream.loop.call_later(self._reply.chunk_interval, self._send, index + 1)
        elif self._reply.interrupted:
            self._transport.close()
