"""The lines and allocations that are yet to be written to the trace. native/cuda/pending.c keeps them."""

from __future__ import annotations

import ctypes
from collections.abc import Collection
from ctypes import c_bool, c_char_p, c_long, c_size_t, c_void_p
from typing import Callable

from ..virtual.device import c_function
from .allocator_events import EVENT

_SiteFunction = ctypes.CFUNCTYPE(c_long)

# Drops what the parent process had.
start_after_fork = c_function("start_pending_after_fork", None)
add_line = c_function("add_line", None, c_char_p)
# Takes a call, a site, the kernel launches, and whether a graph replayed it. Returns whether it is time to flush.
add_operator = c_function("add_operator", c_bool, c_long, c_long, c_long, c_bool)
# Takes an address, a site and a category.
add_allocation = c_function("add_allocation", None, c_size_t, c_long, c_char_p)
# Marks the allocation at an address as one that torch could do without.
make_optional = c_function("make_optional", None, c_size_t)
# Marks the allocation at an address as tagged, and returns whether there is one that was not.
tag = c_function("tag", c_bool, c_size_t)
# Counts all that were ever made. `classify_since` gives a category to those after such a count.
allocation_count = c_function("allocation_count", c_size_t)
classify_since = c_function("classify_since", None, c_char_p, c_size_t)

# A scope collects what the thread allocates for one operator, at one site, as workspaces.
open_scope = c_function("open_scope", None, c_long)
# Returns the bytes that the allocator refused in it, or 0.
close_scope = c_function("close_scope", c_size_t)
# These take an address and a size, and return whether the thread has a scope.
add_to_scope = c_function("add_to_scope", c_bool, c_size_t)
refuse_in_scope = c_function("refuse_in_scope", c_bool, c_size_t)
has_unclassified = c_function("has_unclassified", c_bool)

_classify = c_function("classify", None, c_char_p, c_void_p, c_size_t)
_take_lines = c_function("take_lines", ctypes.py_object, c_char_p, c_size_t, _SiteFunction)


def classify(category: bytes, addresses: Collection[int]) -> None:
    """Gives the category to the scope's allocations at these addresses."""
    _classify(category, (c_size_t * len(addresses))(*addresses), len(addresses))


def take_lines(events: bytes, current_site: Callable[[], int]) -> bytes:
    """Returns the lines, with the allocator's events in their places. `current_site` is for one with no callback."""
    return _take_lines(events, len(events) // EVENT.size, _SiteFunction(current_site))
