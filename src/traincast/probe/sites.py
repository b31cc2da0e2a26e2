"""Where the script is: its phase, module and source line, read from the stack.

Module hooks would be simpler, but they change torch's own fast paths and what Dynamo compiles.
"""

from __future__ import annotations

import functools
import os
import weakref
from types import CodeType, FrameType
from typing import Any

import torch

from . import folders, settings

_HIDDEN, _MODULE_CALL, _LIBRARY, _SCRIPT = range(4)  # as in native/cuda/frames.c
_HIDDEN_FOLDERS = (folders.TORCH, folders.PROBE, os.path.join(settings.RUN_FOLDER, ""))
_WRAPPERS = ("accelerate/", "IPython/")  # they only pass on the script's own calls


class _Lines(dict[int, str]):
    """The text for each line of a file, by its number."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __missing__(self, number: int) -> str:
        return self.setdefault(number, f"{self.path}:{number}")


# By the id of a code object (hashing one is slow), with the object itself so that the id stays its own.
_codes: dict[int, tuple[int, _Lines, CodeType]] = {}
_names: dict[int, tuple[weakref.ref[Any], str]] = {}


def _classify(code: CodeType) -> tuple[int, _Lines, CodeType]:
    path = code.co_filename
    if code is torch.nn.Module._wrapped_call_impl.__code__:
        kind = _MODULE_CALL
    elif path.startswith(_HIDDEN_FOLDERS) or folders.is_generated(path) or folders.is_console_script(path):
        kind = _HIDDEN
    elif installed_path := folders.installed_path(path):
        kind, path = _HIDDEN if installed_path.startswith(_WRAPPERS) else _LIBRARY, installed_path
    else:
        kind = _HIDDEN if path.startswith(folders.STANDARD_LIBRARY) else _SCRIPT
        path = folders.script_path(path)
    return _codes.setdefault(id(code), (kind, _Lines(path), code))


@functools.cache
def locator() -> Any:
    """Returns `locate` as a C function, for a caller that cannot spare the time of another frame."""
    from .virtual import device  # the rest of this module works with no virtual GPU

    return device.locator(_classify)


def locate() -> tuple[str, str, FrameType | None, FrameType | None]:
    """Returns two lines and two frames.

    The lines are the innermost outside torch and the innermost of the script's own. The frames are the innermost and
    the outermost module call.
    """
    return locator()()


def shown_path(code: CodeType) -> str | None:
    """Returns the short path of the script's or a library's code. None for torch's, the probe's and Python's own."""
    kind, lines, _ = _codes.get(id(code)) or _classify(code)
    return lines.path if kind in (_LIBRARY, _SCRIPT) else None


def is_script(code: CodeType) -> bool:
    return (_codes.get(id(code)) or _classify(code))[0] == _SCRIPT


def source_line() -> str:
    return locate()[0]


def script_line() -> str:
    """Returns the innermost line of the script's own or, in a trainer that is wholly installed, of a library."""
    line, own_line, _, _ = locate()
    return own_line or line


def name_modules(root: Any) -> None:
    for path, module in root.named_modules(prefix=type(root).__name__):
        _names[id(module)] = (weakref.ref(module), path)


def known_name(module: Any) -> str | None:
    reference, name = _names.get(id(module), (None, None))
    return name if reference and reference() is module else None


def module_name(call: FrameType, outermost_call: FrameType) -> str:
    """Returns the path of the module that is being called, under the outermost module that it was first seen in."""
    module = call.f_locals["self"]
    if (name := known_name(module)) is not None:
        return name
    root = outermost_call.f_locals["self"]
    name_modules(root if known_name(root) is None else module)
    return known_name(module) or type(module).__name__
