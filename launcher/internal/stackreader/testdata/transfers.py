"""Does what transfers.c does, with the calls that a Python program makes."""
import os
import select
import socket
import sys
import threading
import time

PATTERN = bytes(range(251)) * 4000
started = threading.Semaphore(0)


def expect(call, got, want):
    if got != want:
        print(f"{call} gave {got}, not {want}", flush=True)
        os._exit(1)


def send_block(fd):
    expect("write", os.write(fd, PATTERN), len(PATTERN))
    time.sleep(0.002)


def receive_block(connection):
    block = connection.recv(len(PATTERN), socket.MSG_WAITALL)
    expect("recv", (len(block), block == PATTERN), (len(PATTERN), True))


def read_block(file):
    expect("read", file.read(len(PATTERN)) == PATTERN, True)


def wait_for_events(epoll):
    expect("epoll", epoll.poll(0.001), [])


def repeat(step, argument):
    step(argument)
    started.release()
    while True:
        step(argument)


reader, writer = os.pipe()
near, far = socket.socketpair()
jobs = [
    (send_block, writer), (read_block, open(reader, "rb")),  # noqa: SIM115 (open until the exit)
    (send_block, near.fileno()), (receive_block, far), (wait_for_events, select.epoll()),
]
for job in jobs:
    threading.Thread(target=repeat, args=job).start()
for _ in jobs:
    started.acquire()
print("ready", flush=True)
sys.stdin.read()
print("intact", flush=True)
os._exit(0)
