"""Gradient checkpointing: through the model's own switch if it has one, or else around each repeated block."""

from __future__ import annotations

import functools
from typing import Any

from ..patching import after_import, wrap
from .support import networks, trainers
from .support.blocks import is_trained, repeated_blocks
from .support.networks import ModelEdit
from .support.state import LeverState

lever = LeverState("checkpointing")

_NOT_REENTRANT = {"use_reentrant": False}
# The attribute by which a library's model says that it can, its switch, and the switch's arguments.
_SWITCHES: tuple[tuple[str, str, tuple[Any, ...]], ...] = (
    ("supports_gradient_checkpointing", "activation_checkpointing_enable", (_NOT_REENTRANT,)),  # transformers
    ("supports_gradient_checkpointing", "gradient_checkpointing_enable", (_NOT_REENTRANT,)),
    ("_supports_gradient_checkpointing", "enable_gradient_checkpointing", ()),  # diffusers
    ("set_grad_checkpointing", "set_grad_checkpointing", ()),  # timm
)


def _own_switch(path: str, module: Any) -> ModelEdit | None:
    for flag, name, arguments in _SWITCHES:
        if getattr(module, flag, False) and hasattr(module, name) and is_trained(module):
            line = f"{path}.{name}({', '.join(map(repr, arguments))})"
            return ModelEdit(line, functools.partial(getattr(module, name), *(dict(each) for each in arguments)))
    return None


def _checkpoint_each(blocks: list[Any]) -> None:
    from torch.utils.checkpoint import checkpoint

    for block in blocks:
        block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)


def _edits(path: str, model: Any) -> list[ModelEdit]:
    if switches := list(networks.outermost_edits(path, model, _own_switch)):
        return switches
    written, blocks = repeated_blocks(path, model)
    if not blocks:
        return []
    line = (
        "from functools import partial\n"
        "from torch.utils.checkpoint import checkpoint\n"
        f"for block in {written}:\n"
        "    block.forward = partial(checkpoint, block.forward, use_reentrant=False)"
    )
    return [ModelEdit(line, functools.partial(_checkpoint_each, blocks))]


def _in_trainer(trainer: Any) -> None:
    if _own_switch("model", trainer.model) and lever.offer():
        names = ("activation_checkpointing", "gradient_checkpointing")
        name = next(name for name in names if hasattr(trainer.args, name))
        trainers.set_training_arguments(lever, trainer.args, **{name: True})


def _note_recomputation(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Notes that checkpointing is on, which it is only if something is really computed again."""
    lever.note_on()
    return original(*args, **kwargs)


def _watch_checkpoints(module: Any) -> None:
    wrap(module._recomputation_hook, "__init__", _note_recomputation)
    wrap(module, "detach_variable", _note_recomputation)  # the reentrant kind


def install() -> None:
    networks.edit_finders[lever] = _edits
    trainers.on_trainer.append(_in_trainer)
    after_import("torch.utils.checkpoint", _watch_checkpoints)
