"""Data-parallel training that ends with the same weights, whatever interrupts it.

    gorun --torch -n 4 python3 train.py --checkpoint run.pt

It resumes from its checkpoint, which must be on storage that all hosts share, and saves on SIGTERM.
See "Training for a week" in docs/reference/failures.md.
"""
import argparse
import hashlib
import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

FEATURES = 32
BATCH = 16


class Samples(Dataset):
    """Made-up data. A sample depends on its index alone, and not on the worker that loads it."""

    def __getitem__(self, index):
        x = torch.randn(FEATURES, generator=torch.Generator().manual_seed(index))
        return x, x[:4].sum().sin().unsqueeze(0)


def batches(first_step, steps, rank, size):
    for step in range(first_step, steps):
        start = (step * size + rank) * BATCH
        yield range(start, start + BATCH)


def save(path, state):
    """Leaves either the old checkpoint or the new one, even if the host dies meanwhile."""
    partial = path + ".partial"
    with open(partial, "wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(partial, path)


def load(path):
    """Rank 0 reads for all, so that no host relies on a stale view of the file system."""
    state = [None]
    if dist.get_rank() == 0 and os.path.exists(path):
        state = [torch.load(path, map_location="cpu")]
    dist.broadcast_object_list(state)
    return state[0]


def join():
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return device


def fingerprint(model):
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
    return hashlib.sha256(bytes(weights.view(torch.uint8).tolist())).hexdigest()[:16]


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def train(args, device):
    """Returns whether the training is complete."""
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 1)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
    step = 0
    if state := load(args.checkpoint):
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        step = state["step"]
    # Without this flag DDP regroups gradients after a process's first step, and their sums round differently.
    # It warns that no parameter is unused, which does no harm.
    parallel = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    loader = DataLoader(Samples(), batch_sampler=batches(step, args.steps, rank, size), num_workers=args.workers)

    # The handler only records the signal, because weights in the middle of a step must not be saved.
    asked_to_stop = []
    signal.signal(signal.SIGTERM, lambda *_: asked_to_stop.append(True))
    say(f"starting from step {step}")
    for x, y in loader:
        torch.manual_seed(step * size + rank)  # for dropout
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(parallel(x.to(device)), y.to(device))
        loss.backward()
        optimizer.step()
        time.sleep(args.pause)
        step += 1

        # Ranks get the signal at different moments, and must all stop at the same step.
        votes = torch.tensor([len(asked_to_stop)], device=device)
        dist.all_reduce(votes)
        stopping = votes.item() > 0
        if stopping or step % args.save_every == 0 or step == args.steps:
            if rank == 0:
                save(args.checkpoint, {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step})
            dist.barrier()
            say(f"saved step {step}, loss {loss.item():.4f}")
        if stopping and step < args.steps:
            return False
    say(f"finished with weights {fingerprint(model)}")
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checkpoint", default="checkpoint.pt")
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    parser.add_argument("--workers", type=int, default=2, help="of each rank's DataLoader")
    parser.add_argument("--pause", type=float, default=0, metavar="SECONDS", help="in each step, as if the model were larger")
    complete = train(parser.parse_args(), join())
    dist.destroy_process_group()
    # Status 0 would tell a scheduler that the work is done.
    sys.exit(0 if complete else 128 + signal.SIGTERM)


if __name__ == "__main__":
    main()
