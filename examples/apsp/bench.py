"""Times apsp on two CPU ranks beside SciPy, in interleaved rounds: bench.py GORUN APSP.

apsp's time is that of the whole command: launch, reading, checking and writing. SciPy's is that of its two calls alone.
"""
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROUNDS = 7
gorun, apsp = sys.argv[1:]
reference = Path(__file__).with_name("reference.py")

with tempfile.TemporaryDirectory() as folder:
    points, ours, theirs = (f"{folder}/{name}.npy" for name in ("points", "ours", "theirs"))
    np.save(points, np.random.default_rng(1).random((700, 4096)))
    print(f"700 points × 4096 features, L1, medians of {ROUNDS} rounds")
    for k in "0", "6":
        our_times, their_times = [], []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            subprocess.check_output([gorun, "-n", "2", "--no-gpu", apsp, "--input", points, "--output", ours, "--neighbors", k])
            our_times.append(time.perf_counter() - start)
            their_times.append(float(subprocess.check_output([sys.executable, reference, points, theirs, k, "l1"])))
        np.testing.assert_allclose(np.load(ours), np.load(theirs), rtol=1e-12)
        a, b = statistics.median(our_times), statistics.median(their_times)
        print(f"K = {k}: apsp {a:.3f} s, SciPy {b:.3f} s, ratio {a / b:.2f}")
