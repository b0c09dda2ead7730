"""Runs the real torchrun for each line of JSON on standard input, and answers with its pid and then its status.

Importing PyTorch takes seconds, so it is imported once, and each torchrun is a child that is forked from here.
"""
import fcntl
import json
import os
import sys
import termios
import traceback

import torch.distributed.run


def run(request):
    os.setsid()
    for number, path in enumerate(request["Streams"]):
        os.dup2(os.open(path, os.O_WRONLY if number else os.O_RDONLY), number)
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    os.chdir(request["Dir"])
    os.environ.clear()
    os.environ.update(entry.split("=", 1) for entry in request["Env"])
    try:
        torch.distributed.run.main(request["Args"])
    except SystemExit as ending:
        return ending.code
    except Exception:  # noqa: BLE001 - the child must not return to the loop below
        traceback.print_exc()
        return 1
    return 0


for line in sys.stdin:
    pid = os.fork()
    if pid == 0:
        status = run(json.loads(line))
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    print(pid, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
