"""Prints the CPU time of one small collective, in nanoseconds, as the best of several rounds."""
import sys
import time

import torch
import torch.distributed as dist

backend = sys.argv[1]
dist.init_process_group(backend)
x = torch.ones(4, device="cuda" if backend == "nccl" else "cpu")
calls, times = 3000, []
for _ in range(9):
    start = time.process_time_ns()
    for _ in range(calls):
        dist.all_reduce(x)
    times.append(time.process_time_ns() - start)
print("took", min(times) // calls)
dist.destroy_process_group()
