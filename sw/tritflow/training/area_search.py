"""Training under an area budget: learn an architecture that fits, train it, and check it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from tritflow.training.architecture import Architecture
from tritflow.training.area_budget import AreaBudget
from tritflow.training.area_model import AreaModel, create_random_network
from tritflow.training.config import TrainingConfig
from tritflow.training.loader import create_generator
from tritflow.training.search_model import MAX_SHRINKAGE, SearchModel
from tritflow.training.search_space import SearchSpace
from tritflow.training.trainer import Trainer, TrainingResult
from tritflow_common.errors import TritflowError

_MAX_ATTEMPTS = 3
_SEARCH_EPOCH_FRACTION, _MIN_SEARCH_EPOCHS = 0.25, 3
# The area model is smooth but the compiler's folding is not, so the scan starts above the target.
_SCAN_START_RATIO, _SCAN_STEP_RATIO = 1.2, 0.985
_RETRY_RATIO = 0.98


def check_budget(space: SearchSpace, budget: AreaBudget) -> None:
    """Reject, before any training, a budget that not even the smallest architecture meets."""
    if (luts := _estimate_luts(space, budget, space.smallest)) > budget.max_estimate:
        raise TritflowError(
            f"max_luts: expected at least {math.ceil((luts + 1) * (1 + budget.margin)):,}, which "
            f"the smallest version of '{space.architecture.name}' needs at this rate, got "
            f"{budget.max_luts:,}; allow more cycles per frame, or use fewer layers"
        )


def train_within_budget(
    create_trainer: Callable[[TrainingConfig], Trainer], config: TrainingConfig, budget: AreaBudget
) -> TrainingResult:
    """Return the first network within `budget`, or else the smallest of a few attempts.

    Trained weights may need more LUTs than random ones, so each retry aims lower by that ratio.
    """
    trainer = create_trainer(config)
    search = _ArchitectureSearch(trainer, budget)
    target_luts, results = budget.max_estimate, []
    for _ in range(_MAX_ATTEMPTS):
        architecture = search.find_architecture(target_luts)
        result = create_trainer(replace(config, architecture=architecture)).train_network()
        luts = budget.estimate_luts(result.network).total
        results.append(result._replace(luts=luts))
        if luts <= budget.max_estimate or architecture == search.space.smallest:
            break
        ratio = _RETRY_RATIO * budget.max_estimate / luts
        target_luts = int(search.estimate_luts(architecture) * ratio)
    return min(results, key=lambda result: result.luts or 0)


def _estimate_luts(space: SearchSpace, budget: AreaBudget, architecture: Architecture) -> int:
    network = create_random_network(architecture, space.shape, space.class_count)
    return budget.estimate_luts(network).total


class _ArchitectureSearch:
    """Runs the search stage once, and only if the starting architecture is too large."""

    def __init__(self, trainer: Trainer, budget: AreaBudget) -> None:
        self.trainer, self.budget = trainer, budget
        self.space = SearchSpace(trainer.config.architecture, trainer.shape, len(trainer.classes))
        self.estimate_luts = cache(partial(_estimate_luts, self.space, budget))
        self.model: SearchModel | None = None

    def find_architecture(self, target_luts: int) -> Architecture:
        """Return the largest learnt architecture that the compiler puts within `target_luts`."""
        for architecture in self._generate_architectures(target_luts):
            if self.estimate_luts(architecture) <= target_luts:
                return architecture
        return self.space.smallest

    def _generate_architectures(self, target_luts: int) -> Iterator[Architecture]:
        """Yield the starting architecture, and then the learnt one at growing shrinkage."""
        yield self.space.architecture
        self.model = self.model or self._train_model(target_luts)
        max_luts = _SCAN_START_RATIO * target_luts
        for shrinkage in np.arange(-MAX_SHRINKAGE, MAX_SHRINKAGE, 0.02).tolist():
            values = self.model.compute_values(shrinkage)
            if (luts := float(self.model.area_model(values))) <= max_luts:
                max_luts = _SCAN_STEP_RATIO * luts
                rounded = self.space.round_values(values.double().numpy())
                yield self.space.create_architecture(rounded)

    def _train_model(self, target_luts: int) -> SearchModel:
        area_model = AreaModel(self.space, self.budget.estimate_luts)
        generator = create_generator(self.trainer.hyperparameters.seed, stream=0)
        model = SearchModel(self.space, area_model, target_luts, generator)
        epoch_count = max(_MIN_SEARCH_EPOCHS, round(_SEARCH_EPOCH_FRACTION * self.trainer.epochs))
        key = self.space.specs, target_luts, area_model.coefficients.tolist()
        self.trainer.train_search_model(model, epoch_count, key)
        return model.requires_grad_(False)
