"""Requests as bytes, and a client on bare sockets that costs little and can misbehave."""

import asyncio
import base64
import json
import socket
import struct
from typing import Any, Self

from http_reply import Reply

CHAT, COMPLETIONS, TRANSCRIPTIONS = "/v1/chat/completions", "/v1/completions", "/v1/audio/transcriptions"
BOUNDARY = "a-boundary-that-no-recording-holds"


def head(path: str, body_bytes: int, content_type: str = "application/json", *more_lines: str) -> bytes:
    lines = [f"POST {path} HTTP/1.1", "Host: 127.0.0.1", "Connection: close", f"Content-Type: {content_type}"]
    return "\r\n".join([*lines, f"Content-Length: {body_bytes}", *more_lines, "", ""]).encode()


def post_bytes(path: str, body: bytes, content_type: str = "application/json") -> bytes:
    return head(path, len(body), content_type) + body


def post(path: str, **fields: Any) -> bytes:
    return post_bytes(path, json.dumps(fields).encode())


def upload(path: str, recording: bytes, **fields: object) -> bytes:
    start = f"--{BOUNDARY}\r\nContent-Disposition: form-data; name="
    text = "".join(f'{start}"{name}"\r\n\r\n{value}\r\n' for name, value in fields.items())
    body = f'{text}{start}"file"; filename="sound"\r\n\r\n'.encode() + recording + f"\r\n--{BOUNDARY}--\r\n".encode()
    return post_bytes(path, body, f"multipart/form-data; boundary={BOUNDARY}")


def question(text: str, *images: bytes) -> list[dict[str, Any]]:
    """The `messages` of a chat."""
    urls = [f"data:image/png;base64,{base64.b64encode(image).decode()}" for image in images]
    parts = [*({"type": "image_url", "image_url": {"url": url}} for url in urls), {"type": "text", "text": text}]
    return [{"role": "user", "content": parts if images else text}]


class Connection:
    """For one request, to a server on this machine."""

    def __init__(self, port: int, receive_buffer_bytes: int = 0) -> None:
        self.port = port
        self.received = bytearray()
        self.socket = socket.socket()
        self.socket.setblocking(False)
        if receive_buffer_bytes:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer_bytes)

    async def __aenter__(self) -> Self:
        try:
            await asyncio.get_running_loop().sock_connect(self.socket, ("127.0.0.1", self.port))
        except BaseException:
            self.socket.close()
            raise
        return self

    async def __aexit__(self, *_error: object) -> None:
        self.socket.close()

    def reset_on_close(self) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def send(self, part: bytes | memoryview) -> None:
        await asyncio.get_running_loop().sock_sendall(self.socket, part)

    async def receive(self, most_bytes: int = 1 << 16) -> bool:
        """False at the end."""
        try:
            part = await asyncio.get_running_loop().sock_recv(self.socket, most_bytes)
        except ConnectionResetError:
            return False
        self.received += part
        return bool(part)

    async def reply(self) -> Reply:
        while await self.receive():
            pass
        return Reply.parse(bytes(self.received))


async def ask(port: int, request: bytes) -> Reply:
    """Like most libraries, it sends the whole request before it reads."""
    async with Connection(port) as connection:
        await connection.send(request)
        return await connection.reply()
