"""Leaves threads at fixed places. With "spin" the main one writes down the others and holds the GIL;
with "churn" it never stands still."""
import asyncio
import itertools
import json
import pathlib
import sys
import threading
import time
import traceback

arrived = threading.Semaphore(0)


def rest():
    arrived.release(); time.sleep(1000)


class Shard:
    def __init__(self, stuck):
        if stuck:
            rest()


def shards():
    for n in range(200):  # so many that the call is specialised
        yield Shard(n == 199)


def données():
    total = sum(
        1
        for _ in shards()
    )
    return total


def 読む():
    try:
        raise ValueError
    except ValueError:
        rest()


async def serve():
    rest()


def spin():
    tops, own = sys._current_frames(), {}
    for t in threading.enumerate()[1:]:
        own[t.native_id] = [f"{f.f_code.co_name}:{line}" for f, line in traceback.walk_stack(tops[t.ident])]
    pathlib.Path(sys.argv[2]).write_text(json.dumps(own))
    print("ready", flush=True); sum(itertools.repeat(0))


def descend(depth):
    return descend(depth - 1) if depth else sum(n for n in range(20))


def churn():
    print("ready", flush=True)
    for n in itertools.count():
        exec(compile("descend(n % 40)", "made.py", "exec"))  # noqa: S102 (code objects that come and go are the test)


for work in données, 読む, lambda: asyncio.run(serve()):
    threading.Thread(target=work, daemon=True).start()
    arrived.acquire()
while sum(top.f_code is rest.__code__ for top in sys._current_frames().values()) < 3:  # one may still be in release
    time.sleep(0.001)
globals()[sys.argv[1]]()
