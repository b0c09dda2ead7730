"""Hangs on purpose, because rank 1 never gets its data. It is for trying gorun status.

    gorun --detach --torch -n 3 python3 hang.py
    gorun status --stacks last
    gorun stop last
"""
import time

import torch
import torch.distributed as dist


def load_batch(rank):
    if rank == 1:
        time.sleep(3600)  # as if its file server were down
    return torch.ones(4)


dist.init_process_group("gloo")
dist.all_reduce(load_batch(dist.get_rank()))
dist.destroy_process_group()
