"""Run each as `python -m benchmarks.NAME`, with EDGEWISE_DATA naming the data; see docs/benchmarks.md."""

import os

# One thread for us and for every peer. These are read when the libraries load.
for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(_name, "1")
