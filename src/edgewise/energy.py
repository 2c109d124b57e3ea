"""Energy meters: RAPL for a machine's CPU packages, NVML for an NVIDIA GPU. Each counts all that its device does."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

POWERCAP = Path("/sys/class/powercap")

type Meter = Callable[[], float]
"""Returns the joules used since the meter was made."""


class _Packages:
    """A counter wraps after some minutes at full power, so it must be read more often than that."""

    def __init__(self, zones: list[Path]) -> None:
        self._zones, self._microjoules = zones, 0
        self._ranges, self._last = self._read("max_energy_range_uj"), self._read("energy_uj")

    def _read(self, name: str) -> list[int]:
        return [int((zone / name).read_text()) for zone in self._zones]

    def __call__(self) -> float:
        before, self._last = self._last, self._read("energy_uj")
        self._microjoules += sum(
            (now - then) % size for now, then, size in zip(self._last, before, self._ranges, strict=True)
        )
        return self._microjoules / 1e6


def cpu_meter() -> Meter | None:
    """None where there is no RAPL, or only root may read it."""
    try:
        zones = [zone for zone in POWERCAP.glob("intel-rapl:*") if (zone / "name").read_text().startswith("package")]
        return _Packages(zones) if zones else None
    except OSError:
        return None


def gpu_meter(uuid: str) -> Meter | None:
    """None without the gpu extra, or for a GPU from before Volta. NVML numbers GPUs in another order than CUDA."""
    if not find_spec("pynvml"):
        return None
    import pynvml

    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        start = pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
    except pynvml.NVMLError:
        return None
    return lambda: (pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) - start) / 1e3
