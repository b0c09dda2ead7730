"""An ordinary torch.distributed script, as written for torchrun.

    gorun --torch -n 4 python3 allreduce.py
    gorun --torch --hostfile nodes.txt python3 allreduce.py
"""
import os

import torch
import torch.distributed as dist

if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
else:
    device = torch.device("cpu")
    dist.init_process_group("gloo")

rank, size = dist.get_rank(), dist.get_world_size()
total = torch.tensor([rank], device=device)
dist.all_reduce(total)
print(f"rank {rank} of {size} on {device}: sum {total.item()}")
assert total.item() == size * (size - 1) // 2

dist.barrier()
dist.destroy_process_group()
