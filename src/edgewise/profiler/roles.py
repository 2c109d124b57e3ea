"""Which events are work on a device, which are work on the host, and which only repeat others."""

import re
from collections import defaultdict

import numpy as np

from edgewise.profiler.events import Builder, Bytes, Lane, Role
from edgewise.profiler.formats.thunks import END, POOL
from edgewise.profiler.operators import loads_input

# Kineto's activity types, as named before and since PyTorch 1.12. ONNX Runtime's GPU profilers also write "Kernel".
_KERNELS = {"kernel", "memcpy", "memset", "gpu_memcpy", "gpu_memset", "mtia_ccp_events"}
_NO_WORK = {
    *("overhead", "gpu_user_annotation", "cuda_sync", "cuda_event", "xpu_sync", "external_correlation"),
    *("cuda_profiler_range", "xpu_scope_profiler", "mtia_insight", "mtia_counters"),
}
_DEVICE = re.compile(
    r"/device:(?!CPU)\w+:\d+( SparseCore \d+)?|/gpu:\d+|.*TPU Core \d+|^CUDA functions$|^Ascend Hardware"
    r"|\b(GPU|XPU|HPU|NPU|MTIA) \d+$"
)
_SUMMARIES = re.compile(r"^(Overlap Analysis|/host:metadata)|/device:CUSTOM:(?!\d)")
_HOST_CATEGORIES = {"cpu_op", "operator", "user_annotation", "runtime"}
_SCAFFOLDING = (END, POOL, "ThunkExecutor::", "PjitFunction(jit(edgewise_step")
"""How XLA's marks around its operators begin, and the recorder's own program."""
_STEPS, _MODULES = re.compile(r"Steps?"), re.compile(r"XLA Modules")
_DERIVED = re.compile(
    r".*(Name Scope|Launch Stats|Source code|TraceMe|Async XLA Ops|Offload Ops|Sync Flag|Syncs|Steps?|Modules"
    r"|_counters_)"
)
_LEVELS = (
    (re.compile(r"stream\b.*", re.IGNORECASE), Role.KERNEL),
    (re.compile(r"(XLA|Sparse Core) Ops"), Role.DEVICE),
    (re.compile(r"(TensorFlow|Framework) Ops"), Role.DEVICE),
    (_MODULES, Role.DEVICE),
)
"""A device's lines tell the same story in less and less detail. The first that it has is its work."""


def device_name(lane: Lane) -> str:
    found = _DEVICE.search(lane.process)
    return found[0].removeprefix("/device:") if found else f"device {lane.pid}"


def _of_device(threads: list[str]) -> list[Role]:
    finest = next(((line, role) for line, role in _LEVELS if any(map(line.fullmatch, threads))), None)

    def role(thread: str) -> Role:
        if finest and finest[0].fullmatch(thread):
            return finest[1]
        if _STEPS.fullmatch(thread):
            return Role.DEVICE_STEP
        if _MODULES.fullmatch(thread):
            return Role.MODULE
        return Role.DERIVED if finest or _DERIVED.fullmatch(thread) else Role.DEVICE

    return list(map(role, threads))


def _of_lanes(lanes: list[Lane]) -> Bytes:
    roles, devices = np.full(len(lanes), Role.HOST, np.uint8), defaultdict(list)
    single_streams = any(re.search(r"/stream:\d", lane.process) for lane in lanes)
    for index, lane in enumerate(lanes):
        if _SUMMARIES.search(lane.process):
            roles[index] = Role.DERIVED
        elif lane.process.endswith(" Compute"):
            # TensorFlow 1 has a process for the host's scheduling, one per stream, and two that repeat the streams.
            if re.search(r"/stream:all|/memcpy", lane.process):
                roles[index] = Role.DERIVED if single_streams else Role.KERNEL
            elif "/stream:" in lane.process:
                roles[index] = Role.KERNEL
        elif _DEVICE.search(lane.process):
            devices[lane.pid].append(index)
    for members in devices.values():
        roles[members] = _of_device([lanes[index].thread for index in members])
    return roles


def find_roles(events: Builder) -> Bytes:
    """An event's category decides where it is a known one, and otherwise its lane."""
    category, name = events.column("category"), events.column("name")
    role, stated = _of_lanes(events.lanes)[events.column("lane")], np.zeros(len(events.texts), np.bool_)
    stated[category] = True
    frames = np.array([text.startswith("$") for text in events.texts])[name]
    for code in np.flatnonzero(stated):
        text = events.texts[code].lower()
        if text in _KERNELS:
            role[category == code] = Role.KERNEL
        elif text in _NO_WORK or events.texts[code] == "Trace":
            role[category == code] = Role.DERIVED
        elif text in _HOST_CATEGORIES or text.endswith(("_runtime", "_driver")):
            # In a container, the host's process id can be the number of a GPU, and share its label.
            role[category == code] = Role.HOST
        elif text == "python_function":
            frames |= category == code
    role[np.array([text.startswith(_SCAFFOLDING) for text in events.texts])[name]] = Role.DERIVED
    # Python frames wrap the operators and would take their time. Alone, they are the operators.
    role[frames] = Role.DERIVED if (role[~frames] != Role.DERIVED).any() else Role.HOST
    # A loader that is written in Python shows in no other way.
    loading = [code for code in np.flatnonzero(np.bincount(name[frames])) if loads_input(events.texts[code])]
    if any(text.startswith("enumerate(DataLoader)") for text in events.texts):
        loading = [code for code in loading if not events.texts[code].startswith("torch/utils/data/")]
    role[frames] = np.where(np.isin(name[frames], loading), Role.HOST, role[frames])
    return role
