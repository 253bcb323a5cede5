"""A device plugin for the tests' kubelet. Like NVIDIA's, it passes UUIDs in NVIDIA_VISIBLE_DEVICES.

Usage: device_plugin.py UUID...
"""

import sys
from typing import Any

import grpc
from plain_grpc import field, fields, serve

FOLDER = "/var/lib/kubelet/device-plugins"
SOCKET = "gpus.sock"


def allocate(container: bytes) -> bytes:
    """Takes a ContainerAllocateRequest, and returns its response."""
    uuids = b",".join(sorted(fields(container, 1)))
    return field(1, field(1, "NVIDIA_VISIBLE_DEVICES") + field(2, uuids))


def answer(method: str, request: bytes, _context: Any) -> bytes:
    if method.endswith("/ListAndWatch"):
        devices = [field(1, uuid) + field(2, "Healthy") for uuid in sys.argv[1:]]
        return b"".join(field(1, device) for device in devices)
    if method.endswith("/Allocate"):
        return b"".join(field(1, allocate(each)) for each in fields(request, 1))
    return b""


server = serve(f"{FOLDER}/{SOCKET}", answer)
kubelet = grpc.insecure_channel(f"unix:{FOLDER}/kubelet.sock")
registration = field(1, "v1beta1") + field(2, SOCKET) + field(3, "nvidia.com/gpu")
kubelet.unary_unary("/v1beta1.Registration/Register")(registration, wait_for_ready=True)
server.wait_for_termination()
