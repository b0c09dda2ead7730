"""A healthy program, which its seed varies. Its ranks rightly call collectives from different lines, and with different sizes."""
import os
import random
import sys
import threading
import time

import torch
import torch.distributed as dist

choose = random.Random(int(sys.argv[1]))
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
last_two = dist.new_group([size - 2, size - 1])


def broadcast_from_each(step):
    if rank == step % size:
        dist.broadcast(torch.ones(4), rank)
    else:
        dist.broadcast(torch.empty(4), step % size)


def sum_in_branches(step):
    if rank == 0:
        dist.all_reduce(torch.ones(4))
    else:
        dist.all_reduce(torch.zeros(2, 2))


def exchange_unevenly(step):
    counts = list(range(1, size + 1))
    dist.all_to_all_single(torch.empty(size * (rank + 1)), torch.ones(sum(counts)), [rank + 1] * size, counts)


def gather_and_scatter(step):
    parts = [torch.ones(4) for _ in range(size)] if rank == 0 else None
    dist.gather(torch.ones(4), parts)
    dist.scatter(torch.ones(4), parts)


def gather_objects(step):
    dist.all_gather_object([None] * size, "x" * (rank + step))


def send_to_rank_0(step):
    if rank > 0:
        dist.send(torch.ones(1), 0)
    else:
        for source in range(1, size):
            dist.recv(torch.ones(1), source)


def use_subgroup(step):
    if rank >= size - 2:
        dist.all_reduce(torch.ones(3), group=last_two)


def load_slowly(step):
    if rank == 1:
        time.sleep(0.1)


def load_in_workers(step):
    if step == 0:
        assert len(list(torch.utils.data.DataLoader(range(4), num_workers=1))) == 4


def log_now_and_then():
    while True:
        print("still here", flush=True)
        time.sleep(0.3)


def evaluate():
    """Outlasts the stall warning, and goes on until the test has asked for the job's status."""
    model, total, end = torch.nn.Linear(4, 1), 0.0, time.monotonic() + 2
    while time.monotonic() < end or not os.path.exists("asked"):
        total += model(torch.ones(4)).item()
        time.sleep(0.02)


parts = [broadcast_from_each, sum_in_branches, exchange_unevenly, gather_and_scatter, gather_objects, send_to_rank_0, use_subgroup]
parts = choose.sample([*parts, load_slowly, load_in_workers], choose.randint(3, 7))
if choose.random() < 0.5:
    threading.Thread(target=log_now_and_then, daemon=True).start()
dist.barrier()
print("begins", flush=True)
for step in range(choose.randint(3, 15)):
    for part in parts:
        part(step)
    dist.all_reduce(torch.ones(4))
print("evaluates", flush=True)
if rank == 0:
    evaluate()
dist.barrier()
dist.destroy_process_group()
assert "torch._inductor" not in sys.modules, "reading the records has imported PyTorch's compiler"
