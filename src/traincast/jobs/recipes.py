"""The ways in which people train a model, side by side on a card: whole, with LoRA and with QLoRA."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from traincast.errors import CommandFailedError, InputError, UnsupportedError
from traincast.hardware.card import Card
from traincast.jobs import lever_names, shipped
from traincast.jobs.batch_tables import BatchTable
from traincast.jobs.job import Job
from traincast.jobs.runner import Runner
from traincast.jobs.tabulator import Tabulator
from traincast.jobs.variants import AS_IT_IS
from traincast.results.fixes import Recipe, Verdict
from traincast.trace.scalable import ScalableRun, Shape
from traincast.trace.twins import paired
from traincast.verdict.batch import rounded_batch
from traincast.verdict.capture import Target
from traincast.verdict.need import safe_bytes
from traincast.workloads import recipes, registry
from traincast.workloads.settings import settings_in

_BATCHES = (2, 4)  # batch 1 takes shortcuts that others do not
_ENOUGH_BATCH = 8  # checkpointing is left off if this still fits
_STEPS = "3"


def are_wanted(job: Job) -> bool:
    """Whether a model was named, and its batch left open."""
    return bool(job.model) and job.batch is None and not job.levers


@dataclass(frozen=True)
class LazyRecipe:
    """A recipe on a card. A plan weighs hundreds and shows three, so each figure is worked out when it is read."""

    method: str
    settings: dict[str, str]
    table: BatchTable
    target: Target

    @functools.cached_property
    def verdict(self) -> Verdict:
        capacity_bytes = self.target.card.capacity_bytes
        if self.table.lasting_bytes > capacity_bytes or self.table.needs_more(0, capacity_bytes - self._overhead_bytes):
            return "does_not_fit"
        return "tight" if self.table.needs_more(0, self._safe_room_bytes) else "fits"

    @functools.cached_property
    def batch(self) -> int:
        if self.verdict == "does_not_fit":
            return 0
        return rounded_batch(max(1, self.table.largest_batch(self._safe_room_bytes)))

    @functools.cached_property
    def samples_per_second(self) -> float | None:
        return self.table.samples_per_second(self.target.card, self.batch) if self.batch else None

    def whole(self) -> Recipe:
        need_bytes, category_bytes = self.table.need_bytes(0), self.table.categories()
        rest = {
            "cached_free": max(0, need_bytes - sum(category_bytes.values())),
            "context": self.table.overhead_bytes(self.target.card),
        }
        return Recipe(
            method=self.method,
            settings=self.settings,
            verdict=self.verdict,
            needed_bytes=need_bytes + self._overhead_bytes,
            breakdown=category_bytes | rest,
            batch=self.batch,
            samples_per_second=self.samples_per_second,
        )

    @property
    def _safe_room_bytes(self) -> int:
        return safe_bytes(self.target.card.capacity_bytes) - self._overhead_bytes

    @functools.cached_property
    def _overhead_bytes(self) -> int:
        return self.table.overhead_bytes(self.target.card) + self.target.in_use_bytes


class Recipes:
    """The recipes for one job. Shipped figures come first, since running each recipe would take minutes."""

    def __init__(self, runner: Runner, cards: Sequence[Card], host: str | None = None) -> None:
        self._runner, self._cards, self._host = runner, cards, host
        request = runner.request(Target(cards[0]))
        self._workload = registry.find(request.workload or "")
        values = settings_in(request.command)
        self._given = {name: values[name] for name in (self._workload.setting(key).name for key in runner.job.settings)}
        self._tables: dict[tuple[str, str, bool], BatchTable | None] = {}

    def on(self, target: Target) -> tuple[Recipe, ...]:
        """Each method that has an answer, or only the one that was given."""
        return tuple(each.whole() for each in self.lazily_on(target))

    def lazily_on(self, target: Target) -> list[LazyRecipe]:
        methods = [self._given["method"]] if "method" in self._given else recipes.methods_of(self._workload)
        return list(filter(None, (self._best(method, target) for method in methods)))

    def shipped_on(self, target: Target, method: str) -> Recipe | None:
        """The method with checkpointing, if that takes no run."""
        found = self._recipe(method, target, checkpointing=True, may_run=False)
        return found.whole() if found else None

    def _best(self, method: str, target: Target) -> LazyRecipe | None:
        frugal = self._recipe(method, target, checkpointing=True)
        if frugal and frugal.batch < _ENOUGH_BATCH:
            return frugal
        # Nothing is run to improve on a recipe that is shipped.
        plain = self._recipe(
            method, target, checkpointing=False, may_run=not (frugal and self._is_shipped(frugal, target))
        )
        return plain if plain and (frugal is None or plain.batch >= _ENOUGH_BATCH) else frugal

    def _is_shipped(self, recipe: LazyRecipe, target: Target) -> bool:
        return self._table(recipe.settings, target.card, may_run=False) is not None

    def _recipe(self, method: str, target: Target, *, checkpointing: bool, may_run: bool = True) -> LazyRecipe | None:
        card, precision = target.card, lever_names.mixed_precision_on(target.card)
        usual = recipes.settings_of(self._workload, method, precision, checkpointing=checkpointing)
        settings = {name: self._given.get(name, value) for name, value in usual.items()}
        if (table := self._table(settings, card, may_run=may_run)) is None:
            return None
        return LazyRecipe(method, settings, table, target)

    def _table(self, settings: dict[str, str], card: Card, *, may_run: bool) -> BatchTable | None:
        run_on = shipped.generation_of(card) or card
        if (key := (str(settings), run_on.id, may_run)) not in self._tables:
            try:
                table = self._table(settings, card, may_run=False) if may_run else self._shipped(settings, run_on)
                self._tables[key] = table or (self._run(settings, run_on) if may_run else None)
            except (InputError, CommandFailedError, UnsupportedError):
                self._tables[key] = None  # the model cannot be trained so, or not here
        return self._tables[key]

    def _cards_like(self, run_on: Card) -> list[Card]:
        return [card for card in self._cards if (shipped.generation_of(card) or card) == run_on]

    def _shipped(self, settings: dict[str, str], run_on: Card) -> BatchTable | None:
        if self._runner.source.shipped is False:
            return None
        request = self._runner.request(Target(run_on), AS_IT_IS.with_values(**settings))
        return shipped.table_for(request, self._cards_like(run_on), self._host)

    def _run(self, settings: dict[str, str], run_on: Card) -> BatchTable | None:
        runner, variant = self._runner, AS_IT_IS.with_values(**settings, steps=_STEPS)
        requests = [runner.request(Target(run_on), variant.with_values(batch=batch)) for batch in _BATCHES]
        smaller, larger = map(runner.checked_capture, runner.traces(requests))
        if smaller.is_cut_short or larger.is_cut_short:
            return None
        run = ScalableRun.of(paired(smaller.process, larger.process), *map(Shape, _BATCHES))
        return Tabulator(run, run_on).table(host=self._host)
