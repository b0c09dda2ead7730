"""The last rank crashes while the others, which handle SIGTERM, wait for it in PyTorch. The argument says what they do.

A child keeps the dead rank's sockets open, so that gloo notices nothing, as NCCL does not over NVLink or InfiniBand.
"""
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

act = sys.argv[1]
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
pids = [None] * size
dist.all_gather_object(pids, os.getpid())


def save(*_):
    time.sleep(7)
    print("saved", flush=True)
    os._exit(0)


def crash():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(1)
    if os.fork() == 0:
        os.closerange(0, 3)
        while any(os.path.exists(f"/proc/{pid}") for pid in pids):
            time.sleep(0.1)
    os._exit(3)


signal.signal(signal.SIGTERM, save)
dist.barrier()
if rank == size - 1:
    crash()
if rank == 0 and act == "handler":
    time.sleep(1000)
if act == "backward":
    model(torch.ones(4)).sum().backward()
dist.all_reduce(torch.ones(4))
