"""Each rank adds its number to a sum that all of them get."""

import json
import os
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
size = dist.get_world_size()
total = torch.tensor([dist.get_rank() + 1.0])
dist.all_reduce(total)
assert total.item() == size * (size + 1) / 2
print(f"process {dist.get_rank()} of {size} has the sum {total.item():g}")
Path(os.environ["BERTH_RESULT_FILE"]).write_text(json.dumps({"sum": total.item()}))
dist.destroy_process_group()
