"""Rank 1 crashes while rank 0, which has loaded NCCL and handles SIGTERM, waits for a long kernel of its own.

The argument is a folder with kernel.c built under the names of both libraries.
"""
import ctypes
import os
import signal
import sys
import time

folder = sys.argv[1]
if os.environ["GORUN_RANK"] == "1":
    while not os.path.exists(folder + "/started"):
        time.sleep(0.1)
    os._exit(3)


def save(*_):
    print("saved", flush=True)
    os._exit(0)


cuda, nccl = ctypes.CDLL(folder + "/libcuda.so.1"), ctypes.CDLL(folder + "/libnccl.so.2")
ctypes.CDLL(None).pthread_create(ctypes.byref(ctypes.c_ulong()), None, nccl.ncclProxyService, None)
signal.signal(signal.SIGTERM, save)
os.mkdir(folder + "/started")
cuda.cuStreamSynchronize(8)
time.sleep(1000)
