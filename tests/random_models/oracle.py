"""Likelihood weighting, and an answer held to it: means, sds, quantiles, draws, the evidence and a few queries."""

import warnings

import numpy as np

import answerkey as ak

SIGNIFICANT = 6.0  # standard errors; a sweep makes a hundred thousand comparisons
WORTH, FEWEST, MOST = 15_000, 30_000, 400_000  # effective draws that are aimed at, and prior draws
LEVELS = [0.1, 0.5, 0.9]
LIGHT = 0.002  # the largest share of a second moment that one draw may hold, if its error is to be believed


class Oracle:
    def __init__(self, case, seed):
        rng = np.random.default_rng([seed, 1])
        draws, logs = case.weigh(FEWEST, rng)
        weights = np.exp(logs - logs.max())
        if (worth := weights.sum() ** 2 / (weights**2).sum()) < WORTH:
            draws, logs = case.weigh(int(min(MOST, FEWEST * WORTH / worth)), rng)
            weights = np.exp(logs - logs.max())
        self.case, self.seed, used = case, seed, weights > 0
        self.log_evidence = np.log(weights.mean()) + logs.max()
        self.evidence_error = weights.std() / weights.mean() / np.sqrt(len(weights))
        self.weights = weights[used] / weights.sum()
        vectors = {x.name for x in case.variables if x.length}
        self.scalars = {
            f"{name}[{i}]" if name in vectors or name.endswith("_unobserved") else name: x[used, i]
            for name, x in draws.items()
            for i in range(x.shape[1])
        }

    def expect(self, values):
        """With its standard error."""
        mean = self.weights @ values
        return mean, np.linalg.norm(self.weights * (values - mean))

    def chance(self, event):
        """Its error allows for an event so rare that few draws have shown it."""
        mean, error = self.expect(event)
        return mean, error + 2 * self.weights.max()

    def moments(self, label):
        """The mean and variance, each with its error; None where a tail is too heavy to tell."""
        mean = self.expect(self.scalars[label])
        squares = (self.scalars[label] - mean[0]) ** 2
        variance = self.expect(squares)
        # The mean's own error enters squared, which is all that is left for a fair coin: its squares do not vary.
        variance = (variance[0], variance[1] + SIGNIFICANT * mean[1] ** 2)
        rounding = 1e-20 * np.abs(self.scalars[label]).max() ** 2
        return (mean, variance) if (self.weights * squares).max() + rounding < LIGHT * variance[0] else None

    def _off(self, what, found, expected, scale=1.0):
        if not abs(found - expected[0]) <= SIGNIFICANT * expected[1] + 1e-5 * scale:
            yield f"{what} is {found:.7g}, not {expected[0]:.7g} ± {expected[1]:.1g}"

    def moment_faults(self, truth):
        yield from self._off("the log evidence", truth.log_evidence, (self.log_evidence, self.evidence_error))
        for label in self.scalars:
            mean, sd = (element(x, label) for x in (truth.mean(), truth.std()))
            if (own := self.moments(label)) and (np.isfinite(sd) or not self.case.heavy):
                yield from self._off(f"the mean of {label}", mean, own[0], sd)
                if not self.case.heavy or sd**2 < own[1][0]:  # draws can miss what a heavy tail adds
                    yield from self._off(f"the variance of {label}", sd**2, own[1], sd**2)

    def faults(self, truth):
        yield from self.moment_faults(truth)
        quantiles, sample = truth.quantile(LEVELS), truth.sample(500, 4, seed=1).posterior
        for label, x in self.scalars.items():
            drawn = element(sample, label).ravel()
            for level, q in zip(LEVELS, element(quantiles, label)):
                (below, error), (within, other) = self.chance(x < q), self.chance(x <= q)
                error = max(error, other)
                if not below - SIGNIFICANT * error <= level <= within + SIGNIFICANT * error:
                    yield f"the {level} quantile of {label} is {q:.7g}, where the CDF is {within:.4f} ± {error:.1g}"
                error = np.hypot(error, np.sqrt(max(within * (1 - within), 0) / len(drawn)) + 1 / len(drawn))
                yield from self._off(
                    f"the share of draws of {label} up to {q:.7g}", np.mean(drawn <= q), (within, error)
                )
        yield from self._query_faults(truth)

    def _query_faults(self, truth):
        """One on a scalar and, for every third seed, one that solves again."""
        (first, x), (last, y) = (list(self.scalars.items())[i] for i in (0, -1))
        low, high = (float(np.quantile(z, level, method="lower")) for z, level in ((x, 0.6), (y, 0.4)))
        yield from self._off(f"P({last} > {high})", ak.query(truth, f"{last} > {high!r}").value, self.chance(y > high))
        if self.seed % 3 == 0 and first != last and self.chance(x <= low)[0] > 0.05 and len(self.scalars) < 3:
            joint = ak.query(truth, f"{first} <= {low!r} and {last} > {high!r}").value
            yield from self._off(f"P({first} <= {low}, {last} > {high})", joint, self.chance((x <= low) & (y > high)))


def element(dataset, label):
    name, _, index = label.rstrip("]").partition("[")
    return dataset[name].values[..., int(index)] if index else dataset[name].values


def judge(case, seed):
    """ "right", "declined", "query declined" or "wrong", and why. Any other exception is a crash."""
    truth = None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            truth = ak.exact(case.model())
            fault = next(Oracle(case, seed).faults(truth), None)
        except ak.NoExactAnswer as refusal:
            return "declined" if truth is None else "query declined", str(refusal)
        except ak.InvalidPosterior as refusal:  # every prior is proper, and the data came from the model
            return "wrong", str(refusal)
    return ("wrong", fault) if fault else ("right", "")
