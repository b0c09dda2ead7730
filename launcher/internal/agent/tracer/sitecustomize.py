"""Lets gorun's agent read PyTorch's flight recorder, for --trace-collectives.

The agent puts this file first on PYTHONPATH, so every Python of the job runs it as it starts. It must therefore work in old
versions, and it imports nothing and starts no thread until the program itself imports PyTorch.

An answer is a series of pickles: a dictionary with the rank and its groups, and then the dump of each recorder.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket


def dump(with_records: bool) -> bytes:
    """Naming a record's frames looks for torch._inductor. That would import it, for seconds, so this thread is told it is absent."""
    import _thread

    torch, this_thread = vars(sys.modules["torch"]), _thread.get_ident()
    import_lazily = torch["__getattr__"]

    def hide_inductor(name: str) -> object:
        if name == "_inductor" and _thread.get_ident() == this_thread:
            raise AttributeError(name)
        return import_lazily(name)

    torch["__getattr__"] = hide_inductor
    try:
        return read_recorders(with_records)
    finally:
        torch["__getattr__"] = import_lazily


def read_recorders(with_records: bool) -> bytes:
    import pickle

    native = sys.modules["torch._C._distributed_c10d"]
    c10d = sys.modules["torch.distributed.distributed_c10d"]
    world = c10d._world
    heading = {
        "rank": c10d.get_rank() if c10d.is_initialized() else -1,
        "pg_config": {name: {"ranks": str(sorted(world.pg_group_ranks[group]))} for group, name in list(world.pg_names.items())},
    }
    recorders = [getattr(native, name) for name in ("_dump_fr_trace", "_dump_nccl_trace") if hasattr(native, name)]
    return b"".join([pickle.dumps(heading, 2)] + [recorder(with_records, with_records, False) for recorder in recorders])


def serve(listener: "socket.socket") -> None:
    import contextlib
    import signal
    import socket
    import struct

    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # signals are for the program's own threads
    with contextlib.suppress(OSError):  # the program may close every descriptor
        while True:
            connection, _ = listener.accept()
            with connection, contextlib.suppress(Exception):  # nothing here may disturb the program
                _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
                if user == os.geteuid():
                    connection.settimeout(5)
                    connection.sendall(dump(connection.recv(1) == b"r"), socket.MSG_NOSIGNAL)


def save_after_exception(path: str, pid: int) -> None:
    """Leaves the records behind, since ranks that time out together may all have exited before the agent asks."""
    import contextlib

    if hasattr(sys, "last_value") and os.getpid() == pid:
        with contextlib.suppress(Exception):
            records = dump(True)
            with open(path, "wb") as file:
                file.write(records)


def start(socket_prefix: str, exit_path: str) -> None:
    import _thread
    import atexit
    import socket

    listener = socket.socket(socket.AF_UNIX)
    listener.settimeout(None)
    listener.bind("\0" + socket_prefix + str(os.getpid()))
    listener.listen()
    os.register_at_fork(after_in_child=listener.close)
    atexit.register(save_after_exception, exit_path, os.getpid())
    _thread.start_new_thread(serve, (listener,))  # unknown to the module threading, so that nothing waits for it


class ImportWatcher:
    """A finder of modules that finds none, and only notices when PyTorch is imported."""

    started = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "torch.distributed.distributed_c10d" and not self.started:
            self.started = True
            import contextlib

            with contextlib.suppress(Exception):
                start(os.environ["GORUN_TRACE_SOCKET"], os.environ["GORUN_TRACE_FILE"])


def run_the_sites_own() -> None:
    """Imports the sitecustomize that this one hides, if there is one."""
    directory = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != directory]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


sys.meta_path.insert(0, ImportWatcher())
run_the_sites_own()
