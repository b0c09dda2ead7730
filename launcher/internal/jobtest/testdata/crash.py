"""The last rank crashes while the others, which handle SIGTERM, wait for it in PyTorch. The argument says what they do.

The dead rank's connections stay open, so that gloo notices nothing.
"""
import contextlib
import datetime
import os
import pathlib
import signal
import socket
import sys
import time

import torch
import torch.distributed as dist

LATER = 7  # seconds, which is more than gorun takes to kill blocked ranks

act = sys.argv[1]
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", f"file://{os.environ['TMPDIR']}/store", rank=rank, world_size=size)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
dist.barrier()  # the timeout below also limits how far apart the ranks may be in making the group
impatient = dist.new_group(timeout=datetime.timedelta(seconds=1 + LATER))
mailbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
mailbox.bind("")
mailboxes = [None] * size
dist.all_gather_object(mailboxes, mailbox.getsockname())
pids = [None] * size
dist.all_gather_object(pids, os.getpid())


def save(*_):
    if act == "handler":
        time.sleep(LATER)
    print("saved", flush=True)
    os._exit(0)


def is_connection(fd):
    with contextlib.suppress(OSError), socket.fromfd(fd, socket.AF_INET, socket.SOCK_STREAM) as copy:
        return copy.getsockopt(socket.SOL_SOCKET, socket.SO_PROTOCOL) == socket.IPPROTO_TCP
    return False


def keep_connections_open():
    """A socket stays open while it is in a message that nobody has read."""
    mailbox.connect(mailboxes[0])
    socket.send_fds(mailbox, [b"."], list(filter(is_connection, map(int, os.listdir("/proc/self/fd")))))


def await_sleeping_peers():
    in_a_row = 0
    while in_a_row < 10:
        time.sleep(0.1)
        asleep = all(") S " in pathlib.Path(f"/proc/{pid}/stat").read_text() for pid in pids[:-1])
        in_a_row = in_a_row + 1 if asleep else 0


def crash():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    await_sleeping_peers()
    if act != "child":
        keep_connections_open()
    elif os.fork() == 0:
        os.closerange(0, 3)
        time.sleep(LATER)
    os._exit(3)


signal.signal(signal.SIGTERM, save)
dist.barrier()
if rank == size - 1:
    crash()
if rank == 0 and act == "handler":
    time.sleep(1000)
if act == "backward":
    model(torch.ones(4)).sum().backward()
dist.all_reduce(torch.ones(4), group=impatient if act == "timeout" else None)
