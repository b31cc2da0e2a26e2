"""The time and cost of each usual way to train a model, on the card where it is cheapest."""

import itertools
import math

from traincast.commands.plan.card_groups import CardGroup
from traincast.commands.plan.length import step_input_of
from traincast.commands.plan.options import HOUR_SECONDS
from traincast.commands.plan.question import PlanQuestion
from traincast.jobs.recipes import LazyRecipe, Recipes
from traincast.jobs.runner import Runner
from traincast.results.plan import Option, PlanResult, RecipePlan
from traincast.verdict.capture import Target

_Candidate = tuple[LazyRecipe, Option]


def plans_of(runner: Runner, result: PlanResult, question: PlanQuestion, group: CardGroup) -> tuple[RecipePlan, ...]:
    """A way that fits none of the single cards, or none within the limits, is left out."""
    options = [each for each in (*result.options, *result.excluded) if each.gpu_count == 1 and each.has_kernels]
    if not options:
        return ()
    cards = {card.id: card for card in question.cards}
    recipes = Recipes(runner, [cards[option.gpu] for option in options], question.set_ups[0].host)
    candidates = [(recipe, option) for option in options for recipe in recipes.lazily_on(Target(cards[option.gpu]))]
    samples = _samples(question, group)
    plans = (
        _cheapest([each for each in candidates if each[0].method == method and each[0].batch], samples, question)
        for method in ("full", "lora", "qlora")
    )
    return tuple(filter(None, plans))


def _samples(question: PlanQuestion, group: CardGroup) -> int:
    """Those of the job as it was given, over all its runs."""
    length = question.length
    step_input = length.applied_to(step_input_of(group.capture, group.reference))
    return question.runs * (length.samples or math.ceil(length.in_steps(step_input) * step_input.useful_samples))


def _cheapest(candidates: list[_Candidate], samples: int, question: PlanQuestion) -> RecipePlan | None:
    """Cards with room to spare come first, and then those with a price. The others are timed only if none will do."""
    for _, alike in itertools.groupby(sorted(candidates, key=_tier), _tier):
        timed = ((*_cost_and_seconds(*each, samples), each) for each in alike)
        if within := [each for each in timed if _is_within_limits(*each[:2], question)]:
            cost_usd, seconds, (recipe, option) = min(within, key=lambda each: (each[0] or 0, each[1]))
            return RecipePlan(
                recipe=recipe.whole(),
                gpu=option.gpu,
                gpu_name=option.gpu_name,
                samples=samples,
                total_seconds=seconds,
                cost_usd=cost_usd,
            )
    return None


def _tier(candidate: _Candidate) -> tuple[bool, bool]:
    recipe, option = candidate
    return recipe.verdict != "fits", option.usd_per_hour is None


def _cost_and_seconds(recipe: LazyRecipe, option: Option, samples: int) -> tuple[float | None, float]:
    assert recipe.samples_per_second
    seconds = samples / recipe.samples_per_second
    return None if option.usd_per_hour is None else option.usd_per_hour * seconds / HOUR_SECONDS, seconds


def _is_within_limits(cost_usd: float | None, seconds: float, question: PlanQuestion) -> bool:
    if question.budget_usd is not None and (cost_usd is None or cost_usd > question.budget_usd):
        return False
    return question.deadline_seconds is None or seconds <= question.deadline_seconds
