"""Rank 1 raises an exception, closes its connections in a finally clause, and then never finishes exiting."""
import atexit
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist


def linger():
    Path("raised").touch()
    threading.Event().wait()


def await_peer():
    while not Path("raised").exists():
        time.sleep(0.05)


dist.init_process_group("gloo")
dist.all_reduce(torch.ones(4))
atexit.register(linger if dist.get_rank() == 1 else await_peer)
try:
    if dist.get_rank() == 1:
        raise KeyError("label")
    dist.all_reduce(torch.ones(4))
finally:
    dist.destroy_process_group()
