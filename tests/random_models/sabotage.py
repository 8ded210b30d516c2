"""Faults planted in the solver, to see that the witness catches them."""

import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np

import answerkey as ak
from answerkey.inference.graph import elementwise, model, support
from answerkey.inference.posterior import laws
from answerkey.inference.solve.rungs.exact import solver
from answerkey.inference.solve.rungs.exact.quadrature import rules
from random_models.oracle import Oracle, element

SHIFT, LOSS = 0.2, 0.1  # sds of a mean, and the share of the mass, from which a fault must be caught


def corrupt_a_kernel(seed):
    name = ["sqr", "log", "exp", "mul", "truediv", "sub"][seed % 6]
    right = elementwise.FUNCTIONS[name]

    def wrong(*args):
        result = right(*args)
        return 1.4 * result if result.dtype.kind == "f" else result

    return [mock.patch.dict(elementwise.FUNCTIONS, {name: wrong})]


def drop_a_mode(seed):
    """The integrator sees nothing around the second mode, in any of its own checks."""
    right = rules.find_modes

    def wrong(f, *args):
        modes, function = right(f, *args), f.function
        if len(modes) > 1:
            f.function = lambda x: np.where(modes[1].distance(x) < modes[0].distance(x), -np.inf, function(x))
        return modes[:1] + modes[2:]

    return [mock.patch.object(rules, "find_modes", wrong)]


def cut_a_window(seed):
    right = support.windows

    def wrong(latents):
        found = right(latents).items()
        return {name: replace(x, high=x.low + x.count // (6 + seed % 12)) if x.open else x for name, x in found}

    return [
        mock.patch.object(support, "windows", wrong),
        mock.patch.object(solver, "wider_windows", lambda *_: {}),
        mock.patch.object(support.Window, "widened", lambda self, _: self),
    ]


def shift_a_moment_rule(seed):
    def shifted(right):
        def wrong(self):
            mean, variance = right(self)
            return 1.1 * mean + 0.25 * np.sqrt(variance), variance

        return wrong

    kinds = [laws.Law] if seed % 2 else [laws.Normal, laws.LogNormal, laws.Gamma, laws.InverseGamma, laws.Beta]
    return [mock.patch.object(kind, "moments", shifted(kind.moments)) for kind in kinds]


def misplace_a_bound(seed):
    """A bounded variable's support shrinks, with a Jacobian to match; or a bounded count loses its top state."""
    read, bounded = model.read_support, support._bounded

    def shrunk(*args):
        found = read(*args)
        if found.link not in ("other", "logit"):
            return found
        value, jacobian = (
            elementwise.apply("mul", found.value, 0.8),
            elementwise.apply("add", found.log_jacobian, np.log(0.8)),
        )
        return replace(found, value=value, log_jacobian=jacobian, link="other")

    def shorter(*args):
        window = bounded(*args)
        return window and replace(window, high=max(window.low, window.high - 1))

    return [
        mock.patch.object(support, "_bounded", shorter)
        if seed % 2
        else mock.patch.object(model, "read_support", shrunk)
    ]


SABOTAGES = [corrupt_a_kernel, drop_a_mode, cut_a_window, shift_a_moment_rule, misplace_a_bound]


@contextmanager
def planted(patches):
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for patch in patches:
            stack.enter_context(patch)
        yield


def no_witness():
    return mock.patch.object(solver, "Witness", lambda *_: mock.Mock(finish=lambda: 0.0))


def _matters(truth, oracle):
    shifts = [
        abs(element(truth.mean(), label) - own[0][0]) / np.sqrt(own[1][0])
        for label in oracle.scalars
        if (own := oracle.moments(label))
    ]
    return max(shifts, default=0) > SHIFT or truth.log_normaliser - oracle.log_evidence < np.log1p(-LOSS)


def outcome(sabotage, case, seed):
    """None if the fault does not matter without the witness; else "refused", "mended" by another route, or "missed"."""
    built = case.model()
    try:
        with planted([*sabotage(seed), no_witness()]):
            blind = ak.exact(built)
    except (ak.NoExactAnswer, ak.InvalidPosterior):
        return None
    if not _matters(blind, oracle := Oracle(case, seed)):
        return None
    try:
        with planted(sabotage(seed)):
            truth = ak.exact(built)
    except ak.NoExactAnswer:
        return "refused"
    return "missed" if any(oracle.moment_faults(truth)) else "mended"
