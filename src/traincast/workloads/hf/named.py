"""The models whose architectures come with traincast, found by their names as people type them."""

import functools
import re
from pathlib import Path
from typing import Any

import msgspec

_SIZE_KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
# A model that was tuned to chat has its base's architecture.
_IGNORED_WORDS = re.compile(r"^meta-|-(instruct|chat|it|hf)(?=-|$)")


class NamedModel(msgspec.Struct, frozen=True, kw_only=True):
    parameters: int
    config: dict[str, Any]
    size: tuple[int, ...] = ()
    also: tuple[str, ...] = ()

    @property
    def whole_config(self) -> dict[str, Any]:
        return self.config | dict(zip(_SIZE_KEYS, self.size, strict=False))


class _File(msgspec.Struct):
    models: dict[str, NamedModel]


@functools.cache
def all_models() -> dict[str, NamedModel]:
    """By hub id."""
    return msgspec.yaml.decode(Path(__file__).with_name("named.yaml").read_bytes(), type=_File).models


def short_names() -> list[str]:
    return [plain_name(hub_id.partition("/")[2]) for hub_id in all_models()]


def find(text: str) -> NamedModel | None:
    """The model of this name or hub id. Another owner's model of the same name may differ, and is not found."""
    owner, _, name = text.strip().lower().rpartition("/")
    for hub_id, model in all_models().items():
        own_owner, _, own_name = hub_id.lower().partition("/")
        if owner in ("", own_owner) and _key(name) in map(_key, (own_name, *model.also)):
            return model
    return None


def plain_name(name: str) -> str:
    return _IGNORED_WORDS.sub("", re.sub(r"[\s_:]+", "-", name.lower()))


@functools.lru_cache(maxsize=256)
def _key(name: str) -> str:
    """The name without the hyphens that people leave out, which are those not between two digits."""
    return re.sub(r"(?<!\d)-|-(?!\d)", "", plain_name(name))
