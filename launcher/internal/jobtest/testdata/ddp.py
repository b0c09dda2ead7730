"""Trains a small model with DDP, with the fault that the first argument names. Rank 1 is the one at fault.

Tests find a line by the comment at its end.
"""
import datetime
import os
import sys
import threading
import time

import torch
import torch.distributed as dist

fault, *options = sys.argv[1:]
device = torch.device("cuda:0" if "nccl" in options else "cpu")
if "nccl" in options:
    os.environ["NCCL_HOSTID"] = os.environ["RANK"]  # lets the ranks share one card
dist.init_process_group("nccl" if "nccl" in options else "gloo")
rank, size = dist.get_rank(), dist.get_world_size()
odd = rank == 1
if fault == "fewer_batches":
    # The first model makes PyTorch import its compiler. The ranks may finish that further apart than the timeout below.
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).to(device))(torch.ones(4, device=device)).sum().backward()
    dist.barrier()
group = dist.new_group(timeout=datetime.timedelta(seconds=3)) if "impatient" in options else None
last_two = dist.new_group([size - 2, size - 1])


def ones(count):
    return torch.ones(count, device=device)


def log_now_and_then():
    while True:
        print("still here", flush=True)
        time.sleep(0.05)


def total(value):
    dist.all_reduce(value, group=group)


def fewer_batches():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).to(device), process_group=group)
    for _ in range(3 if odd else 5):
        loss = model(ones(4)).sum()
        loss.backward()  # backward
        loss.item()
    dist.barrier(group)  # end of the epoch


def skip():
    for step in range(9):
        if not (odd and step == 2):
            total(ones(4))  # loss
        total(ones(4))  # gradients
    dist.barrier(group)


def reorder():
    if odd:
        dist.broadcast(ones(4), 0, group)  # early broadcast
    dist.all_reduce(ones(4), group=group)  # sum
    if not odd:
        dist.broadcast(ones(4), 0, group)


def shape():
    total(ones(4))
    dist.all_reduce(ones(3 if odd else 4), group=group)  # shape


def subgroup():
    if rank >= size - 2:
        dist.all_reduce(ones(4), group=last_two)
        if not odd:
            dist.all_reduce(ones(4), group=last_two)  # pair
    dist.barrier(group)


def hold_gil():
    import ctypes

    if odd:
        ctypes.PyDLL(None).sleep(1000)
    total(ones(4))  # beside the GIL


total(ones(1))
if "logs" in options:
    threading.Thread(target=log_now_and_then, daemon=True).start()
print("begins", flush=True)
globals()[fault]()
ones(1).item()
dist.barrier(group)
