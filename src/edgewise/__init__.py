"""Multi-object tracking with a graph network. Names load on first use, so importing the package costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgewise.errors import InputError

if TYPE_CHECKING:
    from edgewise.tracking.scoring.evaluation import evaluate
    from edgewise.tracking.tracker import Tracker
    from edgewise.tracking.whole import track

__all__ = ["InputError", "Tracker", "evaluate", "track"]

_HOMES = {"Tracker": "tracker", "evaluate": "scoring.evaluation", "track": "whole"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgewise' has no attribute {name!r}")
    return getattr(import_module(f"edgewise.tracking.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
