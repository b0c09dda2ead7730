"""The mpi4py twin of the calls of values in ../calls, which describes what it reads and writes."""

import socket
import sys
import time
from array import array

from mpi4py import MPI

GUARD = 16
world = MPI.COMM_WORLD
rank = world.rank
peer = 1 - rank


def operation(name, data):
    """Return a call that takes a root, and gives the array that it has received or None."""
    own = {"Name": "sample", "Step": 7, "Data": data}

    def sendvalue(root):
        return world.send(own, peer) if root == rank else world.recv(source=peer)["Data"]

    def gathervalues(root):
        values = world.gather(own, root)
        return values[peer]["Data"] if values else None

    return {
        "sendvalue": sendvalue,
        "bcastvalue": lambda root: world.bcast(own, root)["Data"],
        "scattervalues": lambda root: world.scatter([own, own], root)["Data"],
        "gathervalues": gathervalues,
        "allgathervalues": lambda _: world.allgather(own)[peer]["Data"],
        "alltoallslices": lambda _: world.alltoall([data, data])[peer],
    }[name]


def known(count):
    return (array("f", range(3 * rank, 3 * rank + 251)) * (count // 251 + 1))[:count]


def digest(call, n):
    given = known(2 * n + GUARD)
    kept = array("f", bytes(4 * len(given)))
    for root in range(2):
        if got := call(root):
            kept[0] = got[-1]
    total = 0
    for a, b in zip(array("I", given.tobytes()), array("I", kept.tobytes()), strict=True):
        total = ((total * 31 + (a >> 8)) * 31 + (b >> 8)) & 0xFFFFFFFF
    return total


def seconds(call, calls):
    for i in range(calls // 8 * 2 + 2):
        call(i & 1)
    world.Barrier()
    start = time.perf_counter()
    for i in range(calls):
        call(i & 1)
    return time.perf_counter() - start


def main():
    with socket.socket(socket.AF_UNIX) as conn:
        conn.connect(sys.argv[1])
        conn.sendall(f"{rank}\n".encode())
        for line in conn.makefile():
            name, size, _, calls = line.split()
            n = int(size) // 4
            call = operation(name, known(n))
            answer = f"{seconds(call, int(calls))} 0" if int(calls) else f"0 {digest(call, n)}"
            world.Barrier()
            conn.sendall(f"{answer}\n".encode())


main()
