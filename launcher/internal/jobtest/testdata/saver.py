"""Programs that save when they get SIGTERM. The first argument names one, and the second how it starts its workers.

Each prints "ready", and "saved" for every process that has saved.
"""
import concurrent.futures
import contextlib
import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import time

stopping = False


def say(text):
    os.write(1, text.encode() + b"\n")


def handle_term():
    def stop(*_):
        global stopping
        stopping = True

    signal.signal(signal.SIGTERM, stop)


def await_term():
    while not stopping:
        time.sleep(0.02)


def await_go():
    say("saving")
    while not os.path.exists("go"):
        time.sleep(0.02)


def echo(pipe):
    while True:
        pipe.send(pipe.recv())


def alone(_=None):
    handle_term()
    say("ready")
    await_term()
    say("saved")


def idle(_=None):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    say("ready")
    time.sleep(1000)


def worker(context):
    """Needs its worker in order to save, and leaves it running."""
    ours, theirs = context.Pipe()
    context.Process(target=echo, args=(theirs,)).start()
    theirs.close()
    ours.send("ready")
    handle_term()
    say(ours.recv())
    await_term()
    await_go()
    ours.send("saved")
    say(ours.recv())
    os._exit(0)


def dies_with_parent(method):
    ctypes.CDLL(None).prctl(1, signal.SIGINT)  # PR_SET_PDEATHSIG, as torch.multiprocessing.spawn sets it
    worker(multiprocessing.get_context(method))


def spawns(context):
    child = context.Process(target=dies_with_parent, args=(context.get_start_method(),))
    child.start()
    child.join()
    say("went on")


def unname(_):
    with open("/proc/self/comm", "w") as name:
        name.write("python")


def loader(context):
    import torch

    handle_term()
    if "files" in sys.argv:
        torch.multiprocessing.set_sharing_strategy("file_system")
    start = unname if "unnamed" in sys.argv else None
    data = torch.utils.data.DataLoader(range(16), num_workers=2, multiprocessing_context=context, worker_init_fn=start)
    if "files" in sys.argv:
        list(data)  # the manager of shared memory becomes an orphan
    for step, _ in enumerate(data):
        if step == 1:
            say("ready")
            await_term()
            await_go()
    say("saved")


def joins(context):
    child = context.Process(target=idle)
    child.start()
    handle_term()
    say("ready")
    child.join()
    say("saved")


def trainers(context):
    handle_term()
    with concurrent.futures.ProcessPoolExecutor(1, mp_context=context) as pool:
        say("ready")
        pool.submit(alone).result()
    say("saved")


def tasks(context):
    handle_term()
    with concurrent.futures.ProcessPoolExecutor(1, mp_context=context) as pool:
        say("ready")
        with contextlib.suppress(concurrent.futures.BrokenExecutor):
            pool.submit(idle).result()
    say("saved")


def reads(_):
    handle_term()
    children = [subprocess.Popen([sys.executable, __file__, name, "fork"], stdout=subprocess.PIPE, text=True) for name in ("idle", "alone")]
    for child in children:
        say(child.stdout.readline().strip())
    for child in children:
        say(child.communicate()[0])
    say("saved")


if __name__ == "__main__":
    globals()[sys.argv[1]](multiprocessing.get_context(sys.argv[2]))
