"""Rank 0 leaves at once. Rank 1 then checks that the job's store answers as PyTorch's own does, and that a restart empties it."""
import os
import sys
import threading
from datetime import timedelta

if os.environ["RANK"] == "0":
    sys.exit()

import torch.distributed as dist


def outcome(call):
    try:
        return call()
    except RuntimeError as error:
        return type(error).__name__


def blocked_until(call, release):
    answers = []
    waiter = threading.Thread(target=lambda: answers.append(outcome(call)))
    waiter.start()
    waiter.join(0.1)
    answers.append(waiter.is_alive())
    release()
    waiter.join()
    return answers[0] is True, [answer for answer in answers if answer is not True]


def exercise(store):
    other, brief = store.clone(), timedelta(milliseconds=50)
    before = store.num_keys()
    calls = [
        lambda: store.check(["old"]),
        lambda: (store.set("a", "1"), store.get("a"), store.add("a", -5), store.add("new", 2), store.get("a")),
        lambda: (store.set("large", b"\0\xff" * 2**20), hash(store.get("large")), store.set("empty", ""), store.get("empty")),
        lambda: [store.compare_set("c", *pair) for pair in [("x", "y"), ("", "z"), ("x", "y"), ("z", "w")]],
        lambda: (store.append("p", "x"), store.append("p", "y"), store.get("p")),
        lambda: (store.multi_set(["m", "n"], ["1", "22"]), store.multi_get(["n", "m"])),
        lambda: (store.check(["m", "n"]), store.check(["m", "absent"]), store.delete_key("m"), store.delete_key("m")),
        lambda: store.wait(["n", "absent"], brief),
        lambda: blocked_until(lambda: other.wait(["n", "w1", "w2"]), lambda: (store.set("w1", ""), store.add("w2", 1))),
        lambda: (store.queue_push("q", "1"), store.queue_push("q", "2"), store.queue_len("q"), store.queue_pop("q"), store.queue_pop("q")),
        lambda: store.queue_pop("q", block=False),
        lambda: blocked_until(lambda: other.queue_pop("q"), lambda: store.queue_push("q", "3")),
        lambda: store.num_keys() - before,
    ]
    if hasattr(store, "barrier"):
        calls += [
            lambda: sorted(key for key in store.list_keys() if "init" not in key),
            lambda: blocked_until(lambda: other.barrier("b", 2), lambda: store.barrier("b", 2)),
            lambda: store.barrier("alone", 2, brief),
            lambda: store.get("b"),
        ]
    return [outcome(call) for call in calls]


served, _, _ = next(dist.rendezvous("env://", timeout=timedelta(seconds=30)))
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    served.set("old", "1")
    served.get("old")
    os._exit(3)
got, want = exercise(served), exercise(dist.TCPStore("127.0.0.1", 0, is_master=True))
assert got == want, (got, want)
print("alike", flush=True)
os._exit(0)
