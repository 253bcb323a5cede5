"""Enough of gRPC and protobuf for the tests' stand-ins, with no generated code."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Any

import grpc

LENGTH_DELIMITED = 2


def varint(number: int) -> bytes:
    if number < 128:
        return bytes([number])
    return bytes([number % 128 + 128]) + varint(number // 128)


def field(number: int, content: bytes | str) -> bytes:
    """One string or message of a protobuf."""
    body = content.encode() if isinstance(content, str) else content
    return varint(number * 8 + LENGTH_DELIMITED) + varint(len(body)) + body


def read_varint(data: Iterator[int]) -> int | None:
    number = 0
    for position, byte in enumerate(data):
        number |= (byte % 128) << (7 * position)
        if byte < 128:
            return number
    return None


def fields(message: bytes, number: int) -> list[bytes]:
    """The strings or messages under one number. The other fields must be those, or integers."""
    data, found = iter(message), []
    while tag := read_varint(data):
        length = read_varint(data) or 0
        if tag % 8 == LENGTH_DELIMITED:
            body = bytes(next(data) for _ in range(length))
            if tag // 8 == number:
                found.append(body)
    return found


class AnyMethod:
    def __init__(self, answer: Callable[[str, bytes, Any], bytes]) -> None:
        self.answer = answer

    def answer_once(self, method: str, request: bytes, context: Any) -> Iterator[bytes]:
        yield self.answer(method, request, context)
        Event().wait()

    def service(self, call: Any) -> Any:
        if "Health" in call.method:
            return None
        if "Watch" in call.method:
            return grpc.unary_stream_rpc_method_handler(
                lambda request, context: self.answer_once(call.method, request, context)
            )
        return grpc.unary_unary_rpc_method_handler(
            lambda request, context: self.answer(call.method, request, context)
        )


def serve(socket: str, answer: Callable[[str, bytes, Any], bytes]) -> Any:
    Path(socket).parent.mkdir(parents=True, exist_ok=True)
    server = grpc.server(ThreadPoolExecutor(16), handlers=[AnyMethod(answer)])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    return server
