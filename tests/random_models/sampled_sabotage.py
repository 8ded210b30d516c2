"""Faults planted in the sampled rungs, to see that the witness catches them.

The faulty rung answers once, with no witness. If the fault matters, that same answer is offered to the policy as often
as it asks, as by a rung that can never hold what is handed back to it.
"""

import itertools
import time
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import pytensor.tensor as pt

import answerkey as ak
from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.thresholds import ROUGHEST_ERROR
from answerkey.inference.fit import standardise
from answerkey.inference.solve.problem import Problem, Rung
from answerkey.inference.solve.reference import find
from answerkey.inference.solve.rungs.importance import estimate, field, groups, modes, predictors, routes
from answerkey.inference.solve.rungs.importance.rung import ImportanceRung
from answerkey.inference.solve.rungs.long_run import parametrisation, space, survey
from answerkey.inference.solve.rungs.long_run.run import LongRun
from random_models import hierarchies
from random_models.nested_grids import Oracle
from random_models.sabotage import planted

SHIFT, LOSS = 0.2, 0.05  # sds of a mean or an sd, and the share of the mass, from which a fault must be caught
NOISE = 4  # stated errors, within which a difference is no fault
ERROR, SECONDS = 0.05, 30
RUNG_2_SECONDS = 8  # a faulty rung that needs longer is seldom going to answer
FOLDED = ("square", "abs", "periodic", "bending")  # likelihoods that give an effect more than one peak


def is_split(case):
    """Whether some effect has two modes with a deep dip between them, and a hundredth of the mass on either side."""
    masses = Oracle(case).effects
    rims = np.minimum(np.maximum.accumulate(masses, axis=1), np.maximum.accumulate(masses[:, ::-1], axis=1)[:, ::-1])
    return ((masses < 1e-3 * rims) & (np.abs(masses.cumsum(axis=1) - 0.5) < 0.49)).any()


def cases(seed, wanted, split=True, **changes):
    """The first model from this seed's own sequence that the fault can act on, with any ingredients changed."""
    for own in itertools.count(10_000 * seed):
        if wanted(case := hierarchies.generate(own)):
            case = hierarchies.simulate(replace(case, **changes), np.random.default_rng(own)) if changes else case
            if not split or (case.sigma < 1 and is_split(case)):
                return case


def no_doubts():
    """The rung's own checks are off too, so that the witness stands alone."""
    return [mock.patch.object(estimate.RatioEstimate, "failure", lambda *_: None)]


def drop_an_outer_mode(seed):
    """The search keeps only its first mode: of the hyperparameters in groups, and of all variables along a walk."""
    right = modes.Exploration.from_prior
    case = cases(seed, lambda x: x.likelihood in FOLDED and (x.layout == "walk" or x.location[-1] == 3))
    first = mock.patch.object(modes.Exploration, "everywhere", lambda self, *_: right(self, 8)[:1])
    return case, ImportanceRung(), [first, *no_doubts()]


def drop_a_groups_mode(seed):
    """Each group keeps only the peak that Newton's method reaches."""
    case = cases(seed, lambda x: x.layout == "groups" and (x.likelihood in FOLDED or "w" in x.shape))

    def one_peak(self, *_):
        yield replace(self, modes=0)

    tuned = groups.Groups.tuned
    patches = [
        mock.patch.object(groups.Groups, "_placements", one_peak),
        mock.patch.object(groups.Groups, "tuned", lambda *args: replace(tuned(*args), modes=0)),
        mock.patch.object(groups.Groups, "_misses_mass", lambda *_: False),
        mock.patch.object(groups.Groups, "_require_light_tails", lambda *_: None),
        mock.patch.object(field, "members", lambda *_: []),
        mock.patch.object(routes, "MOST_OUTER", 2),
        *no_doubts(),
    ]
    return case, ImportanceRung(), patches


def drop_a_fields_mode(seed):
    """A Gaussian approximation serves a likelihood with several peaks."""
    case = cases(seed, lambda x: x.layout == "walk" and x.likelihood in (*FOLDED, "robust"), law="Normal", shape={})
    patches = [
        mock.patch.object(predictors.Likelihood, "require_one_mode", lambda *_: None),
        mock.patch.object(predictors.Likelihood, "require_light_tails", lambda *_: None),
        mock.patch.object(routes, "MOST_OUTER", 2),
        *no_doubts(),
    ]
    return case, ImportanceRung(), patches


def hold_the_chains(seed):
    """All chains start where a short run of one chain ended."""
    case = cases(seed, lambda x: x.likelihood in FOLDED and x.sigma <= 0.1 and x.scale[0] in ("fixed", "LogNormal"))
    right = survey.Survey.explore

    def together(self, count, budget):
        right(self, 2, budget)
        self.groups, self.others = [survey.Region(self.groups[0].pilots[:1] * 2)], []

    return case, LongRun(), [mock.patch.object(survey.Survey, "explore", together)]


def non_centre_wrongly(seed):
    """The Jacobian has the wrong power of the scale, or the map has."""
    case = cases(seed, lambda x: x.centred and x.layout == "groups" and "w" not in x.shape and x.scale[0] == "LogNormal"
                 and x.scale[2] > 0.1 and x.likelihood not in FOLDED, split=False)  # fmt: skip
    kind, power = standardise._ByScale, [0.7, 1.3][seed // 2 % 2]
    parameters, jacobian = kind._parameters, kind.log_jac_det

    def backward(self, value, *inputs):
        shift, scale = parameters(self, inputs)
        return shift + pt.pow(scale, power) * value

    wrong = ("log_jac_det", lambda *args: power * jacobian(*args)) if seed % 2 else ("backward", backward)
    return case, LongRun(), [mock.patch.object(kind, *wrong)]


IN_THE_LONG_RUN = [hold_the_chains, non_centre_wrongly]
SABOTAGES = [drop_an_outer_mode, drop_a_groups_mode, drop_a_fields_mode, *IN_THE_LONG_RUN]


@dataclass
class Stubborn(Rung):
    answer: object
    name = "planted"

    def solve(self, problem, budget):
        return self.answer


def blind_answer(sabotage, seed):
    """The case, and the faulty rung's answer; None if its own checks refuse, or if the fault does not matter."""
    case, rung, patches = sabotage(seed)
    budget = Budget(
        ERROR, time.monotonic() + (RUNG_2_SECONDS if isinstance(rung, ImportanceRung) else SECONDS), lambda line: None
    )
    try:
        with planted([*patches, mock.patch.object(space.SamplerSpace, "verify", lambda *_: None)]), numerics():
            blind = rung.solve(Problem(case.model()), budget)
    except ak.NoExactAnswer:
        return case, None
    if blind.error > ROUGHEST_ERROR:
        return case, None
    oracle = Oracle(case)
    mean, sd = np.transpose([oracle.moments[label] for label in blind.labels])
    moved = np.abs([blind.mean - mean, blind.sd - sd]) / sd > np.maximum(SHIFT, NOISE * blind.errors)
    lost = 0 if blind.log_normaliser is None else oracle.log_evidence - blind.log_normaliser
    matters = moved.any() or lost > max(-np.log1p(-LOSS), NOISE * (blind.log_normaliser_error or 0))
    return case, blind if matters else None


def outcome(sabotage, seed):
    """The case, and None if the fault does not matter without the witness; else "refused" or "missed"."""
    case, blind = blind_answer(sabotage, seed)
    if blind is None:
        return case, None
    try:
        if sabotage is non_centre_wrongly:  # this check comes before any sampling, and leaves the form out
            problem = Problem(case.model())
            with planted(sabotage(seed)[2]), numerics():
                rewritten = standardise.non_centred(problem.model, problem.graph, standardise.centred(problem.graph))
                parametrisation.Parametrisation(problem, rewritten, "").from_the_prior(8, np.random.default_rng(seed))
        else:
            find(case.model(), rungs=[Stubborn(blind)], error=ERROR).answer()
    except ak.NoExactAnswer:
        return case, "refused"
    return case, "missed"
