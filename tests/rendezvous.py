"""Sums the ranks' numbers over TCP, knowing only what PyTorch's env:// knows."""

import json
import os
import pathlib
import socket
import time

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if rank == 0:
    server = socket.create_server(master)
    workers = [server.accept()[0] for _ in range(size - 1)]
    total = 1 + sum(worker.recv(1)[0] for worker in workers)
    for worker in workers:
        worker.send(bytes([total]))
else:
    while (link := socket.socket()).connect_ex(master) != 0:
        time.sleep(0.05)
    link.send(bytes([rank + 1]))
    total = link.recv(1)[0]
print("sum", total)
pathlib.Path(os.environ["BERTH_RESULT_FILE"]).write_text(json.dumps({"sum": total}))
