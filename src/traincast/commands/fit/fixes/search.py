"""Searches the levers for the cheapest ways to make a job fit at the same effective batch.

Each lever is run alone, which shows what it saves and costs. A forecast then picks the combinations worth running.
Only what has been run is ever proposed.
"""

import itertools
import math
from collections.abc import Sequence

from traincast.commands.fit.fixes import advice, sharding
from traincast.commands.fit.fixes.changes import fix_of
from traincast.commands.fit.fixes.forecast import EXPANDABLE, Combination, Forecast
from traincast.errors import TraincastError
from traincast.jobs import lever_checks, lever_names
from traincast.jobs.levers import LEVERS, Lever
from traincast.jobs.runner import Runner
from traincast.jobs.trial import Trial
from traincast.jobs.variants import Variant
from traincast.launch import substitution
from traincast.memory.phases import max_bytes
from traincast.results import Caveat
from traincast.results.caveats import define, qualified
from traincast.results.fixes import Advice
from traincast.trace import observed
from traincast.units import format_bytes
from traincast.verdict.caveats import BATCH_OVERRIDDEN
from traincast.verdict.failures import summary_of
from traincast.verdict.multi_gpu import SAMPLES_REPEATED
from traincast.verdict.need import safe_bytes
from traincast.workloads.settings import settings_in

MAX_RUNS = 15
SIDE_BY_SIDE = 2
_RUNS_KEPT_FOR_LAST_RESORTS = 4
# Shares of the card that a forecast may reach and still be run.
_STRETCH_SHARE = 1.05
_MIN_SAVING_SHARE = 0.02  # of the card, for a lever to be worth a run
_PENALTY_PER_LEVER = 1.02  # a lever is left out unless it gains this much time


_LEVER_FAILED = define(
    "lever-failed",
    "memory",
    errs="no",
    meaning="The script failed with a lever, or the lever had no effect, so it was left out.",
)
BATCH_NOT_SETTABLE = define(
    "batch-not-settable",
    "memory",
    errs="no",
    meaning="traincast could not set the script's batch, so it tried no accumulation and no larger batch.",
)


class FixSearch:
    def __init__(self, runner: Runner, baseline: Trial, *, wants_choice: bool = True) -> None:
        """Without `wants_choice`, only the fastest fix is looked for."""
        self._runner, self._baseline, self._wants_choice = runner, baseline, wants_choice
        self._capacity_bytes = baseline.target.card.capacity_bytes
        self._last_run = runner.run_count - 1 + MAX_RUNS  # the baseline was the first
        self._forecast = Forecast(baseline)
        self._runs: dict[Combination, Trial | None] = {Combination(): baseline}
        self._failures: list[str] = []
        self._sharded_run: Trial | None = None
        self._splits = self._even_splits()

    def result(self) -> Trial:
        """The baseline, with the fixes in its answer."""
        baseline = self._baseline
        fixes = self.fixes()
        smallest = min(self._ordinary_runs(), key=lambda each: self._trial(each).needed_bytes)
        is_solved = not set(self._found()).isdisjoint(self._ordinary_runs())  # without a last resort
        shown = [Combination()] if is_solved or smallest == Combination() else [Combination(), smallest]
        is_script = not baseline.request.workload
        suggestions = advice.advice_for(self._trial(smallest), smallest.levers) if is_script and not fixes else []
        was_run = {name for each, run in self._runs.items() if run for name in each.names}
        suggestions = [
            each for each in suggestions if not (each.lever in was_run and LEVERS[each.lever].is_last_resort)
        ]
        if not is_solved:
            suggestions = self._sharding(smallest, may_run=not fixes) + suggestions
        alone = [run for each, run in self._runs.items() if run and len(each.levers) == 1]
        return baseline.with_caveats(
            *self._caveats(fixes),
            fixes=tuple(fix_of(trial, baseline) for trial in fixes),
            levers_alone=tuple(fix_of(trial, baseline) for trial in sorted(alone, key=lambda run: run.needed_bytes)),
            advice=tuple(suggestions),
            smallest_cards=tuple(advice.smallest_card(self._trial(each), each.levers) for each in shown),
        )

    def fixes(self) -> list[Trial]:
        """The runs that fit: least time lost first, but those that train another model or task last."""
        levers = list(filter(self._may_save, lever_checks.available(self._baseline.capture, self._baseline.target)))
        last_resorts = [lever for lever in levers if lever.is_last_resort]
        names = self._run_alone([lever.name for lever in levers if not lever.is_last_resort])
        spare = 1 + (_RUNS_KEPT_FOR_LAST_RESORTS if last_resorts else 0)
        self._explore(names, frozenset(), self._safe_share, spare)
        if not self._found():
            self._explore(names, frozenset(), _STRETCH_SHARE, spare)
        if not self._found():
            self._run([min(self._combinations(names, frozenset(), self._splits[-1]), key=self._memory_order)])
            self._explore(names, frozenset(), self._safe_share, spare)
        if not self._found():
            self._try_last_resorts(names, last_resorts)
        found = [(fix_of(trial, self._baseline), trial) for trial in map(self._trial, self._found())]
        found.sort(key=lambda pair: (pair[0].effect.startswith("different"), pair[0].step_seconds or math.inf))
        return [trial for _, trial in found]

    def _sharding(self, smallest: Combination, *, may_run: bool) -> list[Advice]:
        """The advice to shard, with no other lever if that takes no more cards."""
        if self._baseline.target.gpu_count > 1:
            return []
        bases = dict.fromkeys((Combination(), smallest))
        found = {each: sharding.projected(self._trial(each), each.levers, self._baseline) for each in bases}
        estimates = {each: estimate for each, estimate in found.items() if estimate}
        if not estimates:
            return []
        base = min(estimates, key=lambda each: estimates[each].gpu_count)
        if not (may_run and sharding.can_be_run(self._baseline)):
            return [estimates[base]]
        can_set_batch = self._even_splits() != [1]
        run = sharding.first_that_fits(self._runner, self._baseline, base, estimates[base].gpu_count, can_set_batch)
        if isinstance(run, TraincastError):
            self._failures.append(f"With fsdp, whose figures are therefore only an estimate: {summary_of(run)}")
            return [estimates[base]]
        if not run.fit.fits:
            need = f"{format_bytes(run.needed_bytes)} on each of {run.target.gpu_count} cards"
            self._failures.append(f"With {' + '.join(run.request.levers)}, it still needs {need}.")
            return []
        self._sharded_run = run
        return [sharding.confirmed(run, self._baseline)]

    @property
    def _safe_share(self) -> float:
        return safe_bytes(self._capacity_bytes) / self._capacity_bytes

    def _try_last_resorts(self, names: list[str], last_resorts: list[Lever]) -> None:
        smallest = min(map(self._trial, self._ordinary_runs()), key=lambda trial: trial.needed_bytes)
        for lever in last_resorts:
            name = lever.name
            is_promising = (advice.estimate_bytes(lever, smallest) or 0) < self._capacity_bytes * _STRETCH_SHARE**2
            if is_promising and self._runs_left() >= 2 and self._run_alone([name]):
                for share in (self._safe_share, self._safe_share, _STRETCH_SHARE):
                    if not any(name in each.names for each in self._found()):
                        self._run(self._picks(names, frozenset({name}), share)[:1])

    def _even_splits(self) -> list[int]:
        """The numbers of passes that divide the batch evenly."""
        capture, fit = self._baseline.capture, self._baseline.fit
        request = capture.trace.request
        if request.workload:
            can_split = "accumulation" in settings_in(request.command)
        else:
            can_split = substitution.has_placeholder(request) or bool(observed.training_loader(capture.process))
        if not (can_split and fit.batch) or lever_names.passes_of(request.levers) > 1:
            return [1]
        max_passes = max(1, min(fit.batch, lever_names.MAX_PASSES // (fit.accumulation or 1)))
        return [passes for passes in range(1, max_passes + 1) if fit.batch % passes == 0]

    def _may_save(self, lever: Lever) -> bool:
        peaks = self._baseline.capture.phase_peaks
        return not lever.shrinks or max_bytes(peaks, lever.shrinks) > _MIN_SAVING_SHARE * self._capacity_bytes

    def _run_alone(self, names: list[str]) -> list[str]:
        """Runs each lever alone, and returns those that work. Expandable segments change no tensor, so need no run."""
        self._run([Combination(frozenset({name})) for name in names if name != EXPANDABLE])
        return [name for name in names if name == EXPANDABLE or self._runs.get(Combination(frozenset({name})))]

    def _explore(self, names: list[str], always: frozenset[str], share: float, spare: int) -> None:
        """Runs the most promising combinations, and keeps `spare` runs back for as long as none fits."""
        while picks := self._picks(names, always, share):
            left = self._runs_left() - (0 if self._found() else spare)
            if left <= 0:
                return
            self._run(picks[: min(SIDE_BY_SIDE, left)])

    def _picks(self, names: list[str], always: frozenset[str], share: float) -> list[Combination]:
        """What to run next, of: the fastest, the fastest in full precision, the simplest, and accumulation alone."""
        viable: list[Combination] = []
        for whole in self._combinations(names, always, 1):
            split = (Combination(whole.names, passes) for passes in self._splits)
            viable += itertools.islice((each for each in split if self._is_viable(each, share)), 1)
        viable = [each for each in viable if not any(other.is_less_than(each) for other in viable)]
        viable.sort(key=lambda each: self._forecast.time_ratio(each) * _PENALTY_PER_LEVER ** len(each.levers))
        picks = viable[:1]
        if self._wants_choice:
            picks += [each for each in viable if not any(LEVERS[name].lowers_precision for name in each.names)][:1]
            picks += sorted(viable, key=lambda each: len(each.levers))[:1]
            picks += [each for each in viable if not each.names]
        return [each for each in dict.fromkeys(picks) if each not in self._runs]

    @staticmethod
    def _combinations(names: list[str], always: frozenset[str], passes: int) -> list[Combination]:
        subsets = (always.union(some) for size in range(len(names) + 1) for some in itertools.combinations(names, size))
        return [Combination(each, passes) for each in subsets if not lever_names.rivals_among(each)]

    def _memory_order(self, combination: Combination) -> tuple[float, int]:
        return round(self._forecast.needed_bytes(combination) / self._capacity_bytes, 2), len(combination.names)

    def _is_viable(self, combination: Combination, share: float) -> bool:
        if combination not in self._runs:
            return self._forecast.needed_bytes(combination) <= share * self._capacity_bytes
        run = self._runs[combination]
        return bool(run and (run.fit.verdict == "fits" or (share > 1 and self._is_fix(run))))

    def _is_fix(self, run: Trial) -> bool:
        return run.fit.fits and run.fit.verdict != self._baseline.fit.verdict

    def _runs_left(self) -> int:
        return max(0, self._last_run - self._runner.run_count)

    def _run(self, combinations: Sequence[Combination]) -> None:
        new = [each for each in combinations if each not in self._runs][: self._runs_left()]
        outcomes = self._runner.trials(self._baseline.target, [self._variant(each) for each in new])
        for combination, outcome in zip(new, outcomes, strict=True):
            if isinstance(outcome, TraincastError):
                self._runs[combination] = None
                self._failures.append(f"With {' + '.join(combination.levers)}: {summary_of(outcome)}")
                # Every lever in it has worked alone, so the split is to blame, and a finer one would do no better.
                self._splits = [passes for passes in self._splits if not 1 < combination.passes <= passes]
            else:
                self._runs[combination] = outcome
                self._forecast.learn(combination, outcome)

    def _variant(self, combination: Combination) -> Variant:
        variant = self._baseline.variant.with_levers(*combination.levers)
        return variant.with_values(batch=self._baseline.fit.batch) if combination.passes > 1 else variant

    def _trial(self, combination: Combination) -> Trial:
        trial = self._runs[combination]
        assert trial
        return trial

    def _ordinary_runs(self) -> list[Combination]:
        """The combinations that ran and hold no last resort."""
        ran = (each for each, run in self._runs.items() if run)
        return [each for each in ran if not any(LEVERS[name].is_last_resort for name in each.names)]

    def _found(self) -> list[Combination]:
        """The runs that fit, less those that ask more than another for no better verdict."""
        fitted = {each: run.fit.verdict for each, run in self._runs.items() if run and self._is_fix(run)}
        return [
            each
            for each, verdict in fitted.items()
            if not any(other.is_less_than(each) and fitted[other] in ("fits", verdict) for other in fitted)
        ]

    def _caveats(self, fixes: list[Trial]) -> list[Caveat]:
        caveats = list(self._baseline.time_caveats)
        said = (BATCH_OVERRIDDEN.id, SAMPLES_REPEATED.id)  # by a fix's own lines: where its batch is set, and a sampler
        for trial in filter(None, (*fixes, self._sharded_run)):
            names = " + ".join(fix_of(trial, self._baseline).levers)
            caveats += qualified(names, (caveat for caveat in trial.fit.caveats if caveat.id not in said))
        if self._failures:
            caveats.append(_LEVER_FAILED(" ".join(self._failures)))
        request = self._baseline.request
        might_split = (
            not request.workload and self._baseline.fit.batch != 1 and lever_names.passes_of(request.levers) == 1
        )
        if might_split and self._even_splits() == [1]:
            message = "Accumulation was not tried. Put {batch} in the command where the script takes it, with --batch."
            caveats.append(BATCH_NOT_SETTABLE(message))
        return caveats
