#!/usr/bin/env python3
"""A rank that writes down what it has been given, and then ends as $ENDING says."""
import os
import signal
import sys
import time

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
attempt, ending = os.environ["TORCHELASTIC_RESTART_COUNT"], os.environ["ENDING"]


def report(part, facts):
    with open(f"unfinished.{rank}", "w") as file:
        file.writelines(f"attempt {attempt} rank {rank}: {name}\t{value}\n" for name, value in facts.items())
    os.rename(file.name, f"{part}.{attempt}.{rank}")


def on_signal(number, _):
    report("signalled", {"signal": signal.Signals(number).name})
    os._exit(0)


for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM:
    signal.signal(number, on_signal)
facts = {"$" + name: value for name, value in os.environ.items()}
facts["arguments"] = [os.path.basename(sys.argv[0]), *sys.argv[1:]]
facts["in its directory"] = os.path.exists("probe.py")
for number, name in enumerate(["stdin", "stdout", "stderr"]):
    facts[name + " is a terminal"] = os.isatty(number)
    if os.isatty(number):
        facts[name + " has the size"] = tuple(os.get_terminal_size(number))
if rank == 0 and attempt == "0" and ending != "restart":
    facts["input"] = repr(sys.stdin.readline())
os.write(1, f"<stdout of {attempt}.{rank}>\n".encode())
os.write(2, f"<stderr of {attempt}.{rank}>\n".encode())
report("started", facts)

if ending == "success" or ending == "restart" and attempt == "1":
    sys.exit()
if ending in ("failure", "restart") and rank == size - 1:
    while not all(os.path.exists(f"started.{attempt}.{other}") for other in range(size)):
        time.sleep(0.01)
    sys.exit(7)
time.sleep(60)
