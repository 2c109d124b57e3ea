"""What an operator's name says about the kind of work that it does."""

import re
from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    """Where several kinds run at once, the time counts for the first: what compute hides costs nothing."""

    COMPUTE = 0
    COMMUNICATION = 1
    MOVEMENT = 2
    INPUT = 3
    IDLE = 4


KEYS = ("compute", "communication", "data_movement", "input_wait", "idle")
TITLES = ("compute", "communication", "data movement and reshaping", "input wait", "idle")
TELLING_CHARACTERS = 240
"""The rest of a kernel's name is its argument types."""


class Operator(NamedTuple):
    name: str
    on_device: bool
    kind: int


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_TENSORFLOW = re.compile(r"[^\s:]*:([A-Z_]\w*)")
_INPUT = _any(
    r"data[ _-]?(load|fetch|wait)|(load|get|next|fetch|read|wait[ _]for)[ _](next[ _])?(batch|data|input)\b",
    r"input[ _-]?(pipeline|wait|load)|IteratorGetNext|^infeed|DataPipe\)|^QueueDequeue",
)
_INPUT_STAGES = {"decode", "read", "load", "capture", "input"}
_COMMUNICATION = _any(
    r"[nrhx]ccl|oneccl|gloo|c10d|^mpi_|horovod|nvshmem|deep_ep|record_param_comms|cross_device_reduce|^negotiate_",
    r"all[_-]?(reduce|gather|to[_-]?all|2all)|reduce[_-]?scatter|^collective|cross-?replica-?sum|^_?(send|recv)\b",
)
_MOVEMENT = _any(
    r"^detach$|^aten::_?(copy|to|to_copy|clone|contiguous|cat|stack|pin_memory|t|transpose|permute|view|view_as|unsafe_view"
    r"|reshape|reshape_alias|flatten|unflatten|(un)?squeeze|expand|expand_as|repeat|as_strided|select|slice|narrow"
    r"|split|split_with_sizes|chunk|unbind|detach|alias|resize|constant_pad_nd|pad|flip|roll|(new_)?empty\w*)_?$",
    # The operators of XLA, TensorFlow and ONNX.
    r"^(wrapped_)?(copy|reshape|transpose|bitcast|concat(enate|v2)?|(dynamic[_-])?(update[_-])?slice|stridedslice|pad"
    r"|broadcast|identity|(un)?pack|(un)?squeeze|expand(dims)?|flatten|split|tile|reorder(in|out)put|outfeed\w*)"
    r"(-start|-done|_fusion)?([._]\d+|\.clone|\.remat\d*)*$|^data formatting$",
    r"mem(cpy|set)|Transfer(To|From)Device|DevicePut|CatArrayBatchedCopy|(direct|bfloat16|float16)_copy_kernel",
    r"copy_device_to_device|nchwToNhwc|nhwcToNchw|SwapDimension|rocclr_(copy|fill)Buffer",
    r"^(?!.*(conv|gemm))[^<(]*transpose",
)
_FUSION = re.compile(r"fusion|fused", re.IGNORECASE)
_ERRATIC = re.compile(
    # Calls into a device's runtime, and what its profiler adds.
    r"^(cuda|cu|hip|ze|ur|mtia)[A-Z]|^INVALID$|^(Runtime Triggered|Lazy) .* Loading|^Activity Buffer|^Command Buffer"
    # XLA's runtime, which takes another path when a result is not ready yet.
    r"|^(Common)?PjRt|^Thunk|::Await|^Wait for |^Acquire semaphore|BlockUntilReady|CollectGarbage"
    r"|^ParseArguments|^Handle input|^AllocateOutput|^Memory(Dea|A)llocation"
    # TensorFlow's executor, and the threads of tf.data.
    r"|^Executor(State|Done|Propagate)|^TFE_|WaitReady|^ValidateInputType|^KernelAndDevice|^InstantiatedCaptured"
    r"|^Iterator::|^Prefetch(Produce|Consume)|^ParallelMap"
)
_DISPATCH = re.compile(
    r"Eager|PjitFunction|FunctionRun|SessionRun|SequentialExecutor|TorchDynamo Cache"
    # JAX waits for a result in order to read it, and XLA's control flow for the operators of its body.
    r"|np\.asarray\(jax|ArrayImpl\.|while$|(while|call|cond|conditional)\.\d"
)
_SHAPES = re.compile(r"<.*|\d+(x\d+)+")
_DIGITS = re.compile(r"\d+")


def operator_name(event_name: str) -> str:
    """TensorFlow writes `scope/node:Type`, of which the type is the operator."""
    found = _TENSORFLOW.fullmatch(event_name)
    return found[1] if found else event_name or "(unnamed)"


def is_erratic(name: str) -> bool:
    """Polling, allocation and waits come and go with timing, so they say nothing about which step this is."""
    return _ERRATIC.search(name) is not None


def loads_input(frame: str) -> bool:
    """Judge a Python frame, as `train.py(9): get_batch` or `$loader.py:9 __next__`, by its function."""
    function = frame.rpartition(" ")[2]
    return _INPUT.search(frame if function == "__next__" else function) is not None


def kind_of(name: str, category: str, on_device: bool) -> Kind:
    """On the host, waits and a framework's dispatch are idle time: no operator advances."""
    name = name[:TELLING_CHARACTERS]
    if not on_device and (is_erratic(name) or _DISPATCH.match(name)):
        return Kind.IDLE
    if _INPUT.search(name) or _INPUT.search(category) or (category == "stage" and name.lower() in _INPUT_STAGES):
        return Kind.INPUT
    if "rocclr" not in name and (_COMMUNICATION.search(name) or _COMMUNICATION.search(category)):
        return Kind.COMMUNICATION
    found = _MOVEMENT.search(name)
    # A fusion is named after what it holds, so a transpose among other operators does not make it one.
    if (found and (found.end() == len(name) or not _FUSION.search(name))) or _MOVEMENT.search(category):
        return Kind.MOVEMENT
    return Kind.COMPUTE


def family(name: str, *, on_device: bool, unique: bool) -> str:
    """One name for the variants of a kernel that sizes select, and for names that count up, as `batch 17`."""
    return _DIGITS.sub("#", name) if unique else _SHAPES.sub("", name) if on_device else name
