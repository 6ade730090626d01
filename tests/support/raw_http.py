"""HTTP by hand, for tests of what no client library would send."""

import http.client
import io
import json
import socket
from typing import Any

from http_reply import Reply
from server_process import PATIENCE_SECONDS, Server

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


class _Unbuffered(io.RawIOBase):
    """Lets http.client read one reply, and nothing of the next."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    def makefile(self, _mode: str) -> "_Unbuffered":
        return self

    def readinto(self, buffer: Any) -> int:
        return self.connection.recv_into(buffer)

    def read(self, size: int = -1) -> bytes:
        data = b""
        while len(data) != size and (more := self.connection.recv(size - len(data) if size > 0 else 65536)):
            data += more
        return data


def head(method: str, path: str, *fields: str, version: str = "1.1") -> bytes:
    return "\r\n".join([f"{method} {path} HTTP/{version}", "Host: test", *fields, "", ""]).encode()


def post(path: str, document: Any, *fields: str, version: str = "1.1") -> bytes:
    body = json.dumps(document).encode()
    return head("POST", path, f"Content-Length: {len(body)}", *fields, version=version) + body


def read_reply(connection: socket.socket, method: str = "GET") -> Reply:
    reply = http.client.HTTPResponse(_Unbuffered(connection), method=method)  # type: ignore[arg-type]
    reply.begin()
    return Reply(reply.status, reply.headers, reply.read())


def ask(server: Server, request: bytes) -> Reply:
    with server.connect() as connection:
        connection.sendall(request)
        return read_reply(connection)


def has_closed(connection: socket.socket) -> bool:
    """Waits for the end, or for a byte that should not come."""
    return connection.recv(1) == b""


def begin_upload(server: Server, path: str, length: int, *fields: str) -> socket.socket:
    """Returns once the route waits for the body."""
    connection = server.connect()
    connection.sendall(head("POST", path, f"Content-Length: {length}", "Expect: 100-continue", *fields))
    assert _Unbuffered(connection).read(len(CONTINUE)) == CONTINUE
    return connection


def begin_unread_reply(server: Server, request: bytes) -> socket.socket:
    """Returns once the reply has begun. The socket holds little of it."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
    connection.settimeout(PATIENCE_SECONDS)
    connection.connect(("127.0.0.1", server.port))
    connection.sendall(request)
    assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
    return connection
