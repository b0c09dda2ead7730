"""Asks its own process for records of collectives, as root and as another user. It needs no PyTorch."""
import contextlib
import os
import socket
import sys

watcher = sys.meta_path[0]
watcher.find_spec.__globals__["dump"] = lambda with_records: b"records"
watcher.find_spec("torch.distributed.distributed_c10d")
address = "\0" + os.environ["GORUN_TRACE_SOCKET"] + str(os.getpid())
for user in (0, 65534):
    if os.fork() == 0:
        os.setuid(user)
        answer = b""
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(address)
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                client.send(b"r")
                answer = client.recv(100)
        print("user", user, "gets", answer, flush=True)
        os._exit(0)
    os.wait()
