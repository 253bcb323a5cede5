"""A DRA driver for the tests' kubelet, and a relay to a container runtime that is too old for CDI.

The driver prepares the devices in a claim's allocation. The relay puts the CDI names that the kubelet
passes for a container into its variable DEVICES.

Usage: device_driver.py DRIVER KUBELET_FOLDER RELAY_SOCKET RUNTIME_SOCKET
"""

import json
import subprocess
import sys
from typing import Any

import grpc
from plain_grpc import field, fields, serve

DRIVER, KUBELET_FOLDER, RELAY_SOCKET, RUNTIME_SOCKET = sys.argv[1:]
DRIVER_SOCKET = f"{KUBELET_FOLDER}/plugins_registry/driver.sock"

runtime = grpc.insecure_channel(f"unix:{RUNTIME_SOCKET}")


def prepare(claim: bytes) -> bytes:
    """Takes a Claim, and returns a NodePrepareResourceResponse."""
    namespace, name = (fields(claim, number)[0].decode() for number in (1, 3))
    command = [
        "kubectl",
        "--kubeconfig=admin.kubeconfig",
        "get",
        "resourceclaim",
        "-o",
        "json",
    ]
    stored = json.loads(subprocess.check_output([*command, "-n", namespace, name]))
    devices = b""
    for result in stored["status"]["allocation"]["devices"]["results"]:
        parts = [result["request"], result["pool"], result["device"]]
        parts.append(f"{DRIVER}/device={result['device']}")
        devices += field(
            1, b"".join(field(at, part) for at, part in enumerate(parts, 1))
        )
    return devices


def answer_as_driver(method: str, request: bytes, _context: Any) -> bytes:
    if method.endswith("/GetInfo"):
        parts = ["DRAPlugin", DRIVER, DRIVER_SOCKET, "v1.DRAPlugin"]
        return b"".join(field(at, part) for at, part in enumerate(parts, 1))
    if not method.endswith("Resources"):
        return b""
    answers = b""
    for claim in fields(request, 1):
        uid = fields(claim, 2)[0]
        answer = prepare(claim) if method.endswith("/NodePrepareResources") else b""
        answers += field(1, field(1, uid) + field(2, answer))
    return answers


def answer_as_relay(method: str, request: bytes, context: Any) -> bytes:
    if method.endswith("/CreateContainer"):
        config = fields(request, 2)[0]
        names = sorted(fields(device, 1)[0] for device in fields(config, 17))
        variable = field(1, "DEVICES") + field(2, b" ".join(names))
        # Protobuf merges a second `config` into the first.
        request += field(2, field(6, variable))
    try:
        return bytes(runtime.unary_unary(method)(request, wait_for_ready=True))
    except grpc.RpcError as error:
        context.abort(error.code(), error.details())
        raise


servers = [serve(DRIVER_SOCKET, answer_as_driver), serve(RELAY_SOCKET, answer_as_relay)]
servers[0].wait_for_termination()
