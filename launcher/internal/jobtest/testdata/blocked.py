"""Rank 0 crashes while the others, which handle SIGTERM, wait for it in MPI. The argument says what else rank 1 does."""
import os
import signal
import sys
import threading
import time

from mpi4py import MPI

comm, act = MPI.COMM_WORLD, sys.argv[1]


def save(*_):
    time.sleep(4)
    print("saved", flush=True)
    os._exit(0)


signal.signal(signal.SIGTERM, save)
comm.Barrier()
comm.gather(None)  # a rank that was still in the first barrier would run its handler on leaving it
if comm.rank == 0 and act == "raise":
    raise KeyError("label")
if comm.rank == 0:
    time.sleep(0.5)
    os._exit(3)
if comm.rank == 1 and act == "handler":
    time.sleep(1000)
if comm.rank == 1 and act == "thread":
    threading.Thread(target=save).start()
comm.Barrier()
