"""An ensemble's members, trained an epoch at a time."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ... import _core
from ..._inputs.arrays import Array, Floats
from ..._inputs.features import CPU
from ...solvers import Stochastic
from ..monitor import Validation
from ..problem import Problem
from ..run import Run
from ..schedule import Member
from . import recipe
from .basis import Basis, csr_parts

_FEWEST_ROWS_TO_SPARE = 20
_HE_GAIN = 6  # uniform weights within ±√(6 / inputs) keep a signal's variance through a ReLU


class Share:
    """One member's seed, the rows that it trains on, and those that judge its epochs."""

    def __init__(self, problem: Problem, member: int) -> None:
        seed = int(np.random.default_rng([problem.seed, member]).integers(2**63))
        training, self._held = problem.training, None
        self._given = problem.validation and Validation(problem, problem.validation)
        if not self._given and problem.rows >= _FEWEST_ROWS_TO_SPARE:
            kept, held = training.hold_out(
                recipe.held_out_share(problem.rows),
                [seed, problem.ranks.rank],
                stratify=problem.settings.task != "regression",
            )
            if (judge := problem.restricted(held)).weight:
                training, self._held = kept, judge
        # Members train at the same time, so even with the same rows each needs its own data set.
        self.problem = replace(problem, seed=seed).restricted(training)

    def judge(self, network: _core.Network) -> dict[str, float]:
        """What `history_` shows of the rows that are not trained on."""
        if self._given:
            return dict(zip(("val_loss", "val_score"), self._given(network), strict=True))
        if held := self._held:
            sums = held.ranks.sum(network.evaluate(held.data))
            return {"val_loss": held.mean_loss(sums, held.weight)}
        return {}


class Members:
    """A run for each share, and each run's best epoch so far."""

    def __init__(self, shares: list[Share], basis: Basis, solver: Stochastic) -> None:
        self._shares, problem = shares, shares[0].problem
        member = Member(solver, *problem.settings.penalties(problem.seen))
        self.runs = [
            Run(share.problem, [member], 1, start=partial(_start, share.problem, basis))
            for share in shares
        ]
        self.best: list[Array] = [run.network.read() for run in self.runs]
        self.least = np.full(len(shares), math.inf)  # the held-out losses of those

    def train_epoch(self) -> dict[str, Floats]:
        """The epoch's curves, as means over the members."""
        problem = self._shares[0].problem
        # The ranks must sum their gradients in one order, and a GPU has one queue.
        in_turn = problem.ranks.size > 1 or problem.device != CPU
        steps = np.mean(Run.train_each(self.runs, in_turn=in_turn), axis=0).ravel()
        judged = [s.judge(run.network) for s, run in zip(self._shares, self.runs, strict=True)]
        for at, (run, figures) in enumerate(zip(self.runs, judged, strict=True)):
            if (loss := figures.get("val_loss", -math.inf)) <= self.least[at]:
                self.best[at], self.least[at] = run.network.read(), loss
        curves = {name: np.mean([[each[name]] for each in judged], axis=0) for name in judged[0]}
        loss = np.average(steps, weights=self.runs[0].batches.step_rows, keepdims=True)
        return {"step_loss": steps, "loss": loss, **curves}


def _start(problem: Problem, basis: Basis, network: _core.Network) -> _core.Basis:
    """Draw the network's first weights. Every bend starts at zero."""
    architecture, rng = problem.architecture, np.random.default_rng(problem.seed)
    assert problem.schema.encoding
    bound = recipe.first_bound(problem.rows, problem.schema.encoding.columns)
    parameters = np.zeros(architecture.size, np.float32)
    layers = architecture.split(parameters)
    for depth, (weights, intercepts) in enumerate(layers):
        own = bound
        if depth:
            own = math.sqrt((1 if depth + 1 == len(layers) else _HE_GAIN) / len(weights))
            weights[:] = rng.uniform(-own, own, weights.shape)
        if intercepts is not None and depth + 1 < len(layers):
            intercepts[:] = rng.uniform(-own, own, intercepts.shape)
    if (intercepts := layers[-1][1]) is not None:
        intercepts[:] = _prior(problem)
    network.write(parameters)

    drawn = np.flatnonzero(basis.spreads)
    coefficients = np.zeros((len(basis.spreads), architecture.widths[1]), np.float32)
    coefficients[drawn] = rng.uniform(-bound, bound, (len(drawn), architecture.widths[1]))
    coefficients *= basis.spreads[:, None]
    transposed = basis.matrix.T.tocsr()
    return _core.Basis(network, csr_parts(basis.matrix), csr_parts(transposed), coefficients)


def _prior(problem: Problem) -> Floats | float:
    """The logits of the classes' frequencies. A regressor's targets are already centred."""
    examples, architecture = problem.training, problem.architecture
    if not architecture.criterion.is_cross_entropy or problem.schema.has_offsets:
        return 0.0
    labels, values = map(examples.own, examples.targets)
    weights = examples.own(examples.weights)
    weights = np.ones(examples.rows) if weights is None else weights
    if labels is not None:
        totals = np.bincount(labels, weights, problem.schema.coding.width).astype(np.float64)
    else:
        assert values is not None
        totals = np.einsum("r,ro->o", weights, values)
    margin = 0.5 / problem.rows
    shares = np.clip(problem.ranks.sum(totals) / problem.weight, margin, 1 - margin)
    if architecture.criterion.link == "softmax":
        return np.asarray(np.log(shares * len(shares)))
    return np.asarray(np.log(shares / (1 - shares))[-architecture.widths[-1] :])
