"""The network's inputs, twice: as if each row were new, and as `predict` will see the training rows."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._data.encoding import Ramps, TableEncoder
from .._data.groups import hidden_columns
from .._data.preprocessing import Preprocessing, fit_preprocessing
from .._data.table import Table
from .._measure.cells import Cells
from .._measure.sample import inputs_of
from .._training.features import Features, SparseFeatures, compact_table, resident
from .._training.runtime import resolve_device
from .._trees.boosting import Booster
from ._folds import deal, find_copies, hold_out_test
from ._game.options import Network
from ._monotone import check_base, column_signs, feature_signs, for_encoded_columns, read_directions
from ._stacking import (
    Base,
    EstimatorBase,
    TreesBase,
    base_inputs,
    cross_fitted_logits,
    fit_copy,
    is_better,
    joined,
    logits_of_model,
)

ON_GPU = 5 * 10**7  # entries of the encoded table, above which a GPU repays its start-up
_RAMPS = Ramps(bins=32, gain=1.5, max_width=256)
_MOST_CLASSES_FOR_TREES = 50
_FEW_ENTRIES, _TOLL = 150_000, 3.0


@dataclass
class Inputs:
    """In `learned`, whatever reads labels has not seen the row. `deployed` is what `predict` will compute.

    Attributes
    ----------
    base : ndarray (classes, rows) or None
        The base model's unseen logits, which are also the last features.
    seen_may_be_honest : bool
        A frozen base beats its cross-fitted copies. Either it saw these rows, or it is the better model.
    ramps : slice
        The features that encode curves.
    signs : ndarray
        The direction in which each feature may move the scores, or 0 for either.
    """

    preprocessing: Preprocessing
    base_model: Base | None
    learned: Features
    deployed: Features
    base: np.ndarray | None
    seen_may_be_honest: bool
    ramps: slice
    signs: np.ndarray
    device: torch.device
    seed: int


@dataclass
class InputOptions:
    """The estimator's parameters of these names."""

    preprocessor: Any
    use_sensitive: Any
    cluster_column: Any
    pos_label: Any
    monotonic_cst: Any
    confidence: float | None
    base_estimator: Any
    base_saw_rows: bool | None
    module: Any
    device: Any

    def fit(self, cells: Cells, y: Any, seed: int) -> Inputs:
        """Copies of a row become clusters of `cells` and its sample, unless those have clusters already."""
        sample, hidden = cells.rules.sample, self._hidden(cells)
        directions = read_directions(self.monotonic_cst, sample.table, sample.classes, self.pos_label)
        if directions and not isinstance(self.module, Network):
            raise ValueError(
                "monotonic_cst holds by the construction of our own network, so it takes no `module`."
            )
        preprocessing, learned, deployed = self._encode(cells, y, hidden)
        if sample.clusters is None:
            cells.clusters = sample.clusters = find_copies(deployed, sample.labels)
        if self.confidence and cells.rules.bounds:
            cells = cells.reweighted(cells.weights * ~hold_out_test(cells, seed))
            preprocessing, learned, deployed = self._encode(cells, y, hidden)
        signs = feature_signs(directions, preprocessing, learned.shape[1])

        model: Base | None = None
        unseen, doubtful = None, False
        if self.base_estimator is not None:
            model, unseen, doubtful = self._users_base(
                preprocessing, deployed, cells, directions, hidden, seed
            )
        elif self._wants_trees(learned, cells):
            model, unseen = _fit_trees(preprocessing, learned, cells, directions, seed)
        if model is not None and unseen is not None:
            seen = model.logits(preprocessing, sample.table, deployed, sample.classes)
            learned, deployed = joined(learned, unseen), joined(deployed, seen)
            signs = np.append(signs, [bool(directions)] * unseen.shape[1])[-learned.shape[1] :]
        device = resolve_device(self.device, large=math.prod(learned.shape) > ON_GPU)
        encoder = preprocessing.encoder
        ramps = encoder.ramp_columns if isinstance(encoder, TableEncoder) else slice(0, 0)
        base = None if unseen is None else by_class(unseen).astype(np.float32)
        on_device = resident(learned, device)
        deployed = on_device if deployed is learned else deployed.to(device)
        return Inputs(preprocessing, model, on_device, deployed, base, doubtful, ramps, signs, device, seed)

    def _hidden(self, cells: Cells) -> list[Any]:
        sample, splits = cells.rules.sample, cells.rules.splits
        by = [spec for split in splits if split.kind == "groups" for spec in split.source]
        others = [self.cluster_column, *(s.source for s in splits if s.kind in ("reference", "labels"))]
        named = [sample.table.resolve(one) for one in others if isinstance(one, str | int)]
        return hidden_columns(sample.table, sample.sensitive.columns_in_table(by), self.use_sensitive) + named

    def _encode(self, cells: Cells, y: Any, hidden: list[Any]) -> tuple[Preprocessing, Features, Features]:
        """Fit the preprocessor on the rows that have weight."""
        sample, rows = cells.rules.sample, np.flatnonzero(cells.weights)
        table, whole = sample.table, len(rows) == len(cells.weights)
        fitting = (table, y) if whole else (table.take(rows), sample.classes[sample.labels[rows]])
        preprocessing, features = fit_preprocessing(self.preprocessor, *fitting, ramps=_RAMPS, hidden=hidden)
        if whole and isinstance(self.preprocessor, str):
            return preprocessing, features, features
        # A target encoder, for one, treats the rows that it was fitted on specially.
        deployed = preprocessing.transform(table)
        if not whole and isinstance(features, torch.Tensor) and isinstance(deployed, torch.Tensor):
            return preprocessing, deployed.index_copy(0, torch.as_tensor(rows), features), deployed
        return preprocessing, features if whole else deployed, deployed

    def _wants_trees(self, features: Features, cells: Cells) -> bool:
        if not isinstance(self.module, Network) or self.module.trees is False:
            return False
        possible = len(features.shape) == 2 and not isinstance(features, SparseFeatures)
        if self.module.trees == "auto":
            return possible and self.module.hidden_units != 0 and cells.n_classes <= _MOST_CLASSES_FOR_TREES
        if self.module.trees is not True or not possible:
            raise ValueError(
                f"trees must be 'auto' or False, or True for a dense table; got {self.module.trees!r}."
            )
        return True

    def _users_base(
        self,
        preprocessing: Preprocessing,
        features: Features,
        cells: Cells,
        directions: dict[Any, int],
        hidden: list[Any],
        seed: int,
    ) -> tuple[Base, np.ndarray, bool]:
        """The base, its unseen logits, and whether it is in doubt that the seen ones are any less honest."""
        estimator, sample = self.base_estimator, cells.rules.sample
        if not is_classifier(estimator):
            raise TypeError(f"base_estimator must be a scikit-learn classifier; got {estimator!r}.")
        inputs = base_inputs(estimator, preprocessing, sample.table, features)
        names = list(getattr(inputs, "columns", sample.table.names))
        if not isinstance(estimator, FrozenEstimator | Pipeline):
            estimator = for_encoded_columns(estimator, preprocessing, sample.table, inputs.shape[1])
            names = getattr(preprocessing.encoder, "numeric", preprocessing.inputs)
        frozen = isinstance(estimator, FrozenEstimator)
        model = estimator if frozen else fit_copy(estimator, inputs, cells, True, seed)
        check_base(model, directions, names)
        if not frozen:
            return EstimatorBase(model), cross_fitted_logits(estimator, inputs, cells, seed), False

        own = logits_of_model(model, inputs, sample.classes)
        _refuse_reading(model, hidden, sample.table, sample.classes)
        if self.base_saw_rows is False:
            return EstimatorBase(model), own, False
        try:
            copies = cross_fitted_logits(model.estimator, inputs, cells, seed)
        except Exception as error:
            error.add_note(
                "Copies of a frozen base_estimator are fitted in case it saw these rows. If it did not, "
                "set base_saw_rows=False."
            )
            raise
        doubtful = self.base_saw_rows is None and is_better(own, copies, cells)
        return EstimatorBase(model), copies if doubtful or self.base_saw_rows else own, doubtful


def _fit_trees(
    preprocessing: Preprocessing, features: Features, cells: Cells, directions: dict[Any, int], seed: int
) -> tuple[Base, np.ndarray]:
    table = compact_table(features)
    width, n_categorical = table.shape[1], len(getattr(preprocessing.encoder, "categorical", ()))
    shape = np.arange(width) >= width - n_categorical, column_signs(directions, preprocessing, width)
    booster = Booster(table, cells.labels[cells.of_row], cells.weights, cells.n_classes, *shape)
    # For bounds on a small table it is cheap to bring the unseen scores closer to `predict`'s.
    small = bool(cells.rules.bounds) and table.size * (cells.n_classes - 1) < _FEW_ENTRIES
    folds = np.nan_to_num((8 if small else 4) * deal(cells, np.random.default_rng(seed)), nan=-1).astype(int)
    forest, unseen = booster.cross_fit(folds, seed)
    if small:  # where free trees memorise most, they must beat pruned ones
        pruned = replace(booster, toll=_TOLL).cross_fit(folds, seed)
        forest, unseen = (forest, unseen) if is_better(unseen, pruned[1], cells) else pruned
    return TreesBase(forest), unseen


def _refuse_reading(model: Any, hidden: list[Any], table: Table, classes: np.ndarray) -> None:
    """A frozen model reads a column if shuffling that column changes its scores."""
    some = table.take(np.random.default_rng(0).permutation(len(table))[:2000])
    usual = logits_of_model(model, inputs_of(model, some), classes)
    for name in hidden:
        if not np.allclose(
            usual, logits_of_model(model, inputs_of(model, some.with_reversed(name)), classes)
        ):
            raise ValueError(
                f"The frozen base_estimator reads the column {name!r}, which the model must not. If it is a "
                "sensitive column that may be read, say so with `use_sensitive=`."
            )


def by_class(logits: np.ndarray) -> np.ndarray:
    """From (rows, outputs) to (classes, rows)."""
    return np.vstack([np.zeros(len(logits)), logits.T]) if logits.shape[1] == 1 else logits.T
