"""Predict a pipeline's frame rate, latency and bottleneck from the times of its stages."""

from typing import TYPE_CHECKING

from edgewise import lazy
from edgewise.simulator.changes import Machine, add, cache, hardware, remove, scale
from edgewise.simulator.deadlocks import DeadlockError
from edgewise.simulator.files import load, load_machines, save
from edgewise.simulator.pipeline import Pipeline, Stage
from edgewise.simulator.planning import compare_machines, most_streams, rank_stages
from edgewise.simulator.results import Run
from edgewise.simulator.runs import export_trace, simulate, timeline
from edgewise.simulator.tbb import from_tbb
from edgewise.simulator.times import Distribution

if TYPE_CHECKING:
    from edgewise.simulator.inference import from_recording

__all__ = [
    "DeadlockError",
    "Distribution",
    "Machine",
    "Pipeline",
    "Run",
    "Stage",
    "add",
    "cache",
    "compare_machines",
    "export_trace",
    "from_recording",
    "from_tbb",
    "hardware",
    "load",
    "load_machines",
    "most_streams",
    "rank_stages",
    "remove",
    "save",
    "scale",
    "simulate",
    "timeline",
]
__getattr__ = lazy.attributes(__name__, {"from_recording": "inference"})  # It would load Polars at import.
