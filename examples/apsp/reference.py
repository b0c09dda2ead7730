"""What apsp computes, with SciPy: reference.py X.npy D.npy K l1|l2. It prints the seconds that SciPy's calls took."""
import sys
import time

import numpy as np
from scipy.sparse.csgraph import csgraph_from_dense, floyd_warshall
from scipy.spatial.distance import cdist

source, output, neighbors, metric = sys.argv[1:]
points, k = np.load(source).astype(np.float64), int(neighbors)

start = time.perf_counter()
distances = cdist(points, points, {"l1": "cityblock", "l2": "euclidean"}[metric])
seconds = time.perf_counter() - start

np.fill_diagonal(distances, np.inf)
if k > 0:
    edges = np.zeros(distances.shape, bool)
    np.put_along_axis(edges, np.argsort(distances, axis=1, kind="stable")[:, :k], True, axis=1)
    distances[~(edges | edges.T)] = np.inf
# Given a dense matrix, SciPy would take the edge between two equal points for a missing one.
graph = csgraph_from_dense(distances, null_value=np.inf)

start = time.perf_counter()
paths = floyd_warshall(graph, directed=False)
print(seconds + time.perf_counter() - start)
np.save(output, paths)
