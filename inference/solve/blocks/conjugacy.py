"""Prove from the graph that a Beta, Dirichlet, Gamma or InverseGamma prior is conjugate to every factor that uses it.

As a function of the variable x, each such factor must have the form of the prior's kernel: xᵃ(1 − x)ᵇ for a Beta, Π
xₖ^aₖ for a Dirichlet, xᵃ·exp(−bx) for a Gamma, and x⁻ᵃ·exp(−b/x) for an InverseGamma. That holds if x enters one
parameter of a known likelihood, and at the right power.
"""

from dataclasses import dataclass

from answerkey.inference.graph.expr import Expr, walk
from answerkey.inference.graph.model import Factor, Latent
from answerkey.inference.solve.blocks.block import Cluster, Conflict, Offer

_PRIORS = {
    ("Beta", "logit"): "beta", ("Uniform", "logit"): "beta", ("Dirichlet", "simplex"): "dirichlet",
    ("Gamma", "log"): "gamma", ("Exponential", "log"): "gamma", ("InvGamma", "log"): "inverse gamma",
}  # fmt: skip


@dataclass(frozen=True)
class Slot:
    """The parameter θ of a likelihood in which it has a conjugate prior.

    The log likelihood is A·log θ − B·θ^power, or Σ count·log θ if `power` is zero.
    """

    position: int
    power: int
    priors: tuple[str, ...] = ("gamma", "inverse gamma")


SLOTS = {
    "Bernoulli": Slot(0, 0, ("beta",)), "Binomial": Slot(1, 0, ("beta",)), "Geometric": Slot(0, 0, ("beta",)),
    "NegBinomial": Slot(1, 0, ("beta",)),
    "Categorical": Slot(0, 0, ("beta", "dirichlet")), "Multinomial": Slot(1, 0, ("beta", "dirichlet")),
    "Poisson": Slot(0, 1), "Exponential": Slot(0, -1), "Gamma": Slot(1, -1), "InvGamma": Slot(1, 1),
    "Normal": Slot(1, -2), "LogNormal": Slot(1, -2), "HalfNormal": Slot(1, -2),
}  # fmt: skip
_POWERS = {"sqrt": 0.5, "sqr": 2.0, "reciprocal": -1.0, "abs": 1.0}


def family(latent: Latent) -> str | None:
    """The conjugate family to which a variable's prior belongs, if any."""
    usable = latent.prior.params and not latent.constrained
    return _PRIORS.get((latent.prior.family, latent.link)) if usable else None


def conjugate_candidates(cluster: Cluster) -> Offer:
    """The variables that are conjugate given all others, and the pairs of sets that cannot both be in closed form."""
    latents, movers = cluster.latents, cluster.movers
    found = {name: kind for name, latent in latents.items() if name not in movers and (kind := family(latent))}
    conflicts: list[Conflict] = []
    for factor in cluster.factors:
        parents = factor.logp.leaves - ({factor.name} if factor.role == "latent" else set())
        slot = SLOTS.get(factor.family) if factor.params else None
        for name in parents & found.keys():
            if slot is None or not _fits(factor, slot, latents[name], found[name], conflicts):
                del found[name]
        if factor.role == "latent":
            conflicts.append((frozenset([factor.name]), parents))
    return Offer(set(found), conflicts)


def _fits(factor: Factor, slot: Slot, latent: Latent, kind: str, conflicts: list[Conflict]) -> bool:
    others = [factor.value, *(param for i, param in enumerate(factor.params) if i != slot.position)]
    elsewhere = frozenset().union(*(other.leaves for other in others if other))
    if kind not in slot.priors or latent.name in elsewhere:
        return False
    conflicts.append((frozenset([latent.name]), elsewhere))
    power = _power(factor.params[slot.position], latent, kind, conflicts)
    wanted = 1 if not slot.power else (1 if kind == "gamma" else -1) / slot.power
    return power == wanted


def _power(param: Expr, latent: Latent, kind: str, conflicts: list[Conflict]) -> float | None:
    """The p for which each element is c·xᵖ for one scalar x of the variable, or is free of it. None if there is none.

    A probability must be x or 1 − x itself.
    """
    powers: dict[Expr, float | None] = {}
    for expr in walk([param], stop=lambda expr: expr is latent.value):
        if latent.name not in expr.leaves:
            continue
        op, own = expr.op, [(i, powers[arg]) for i, arg in enumerate(expr.args) if arg in powers]
        known = {i: power for i, power in own if power is not None}
        result = None
        if expr is latent.value:
            result = 1.0
        elif not own or len(known) < len(own):
            pass
        elif op in ("reshape", "take") or (op == "pick" and list(known) == [0]) or (op == "switch" and 0 not in known):
            result = own[0][1] if len(set(known.values())) == 1 else None
            choosers = expr.args[1:] if op == "pick" else expr.args[:1] if op == "switch" else ()
            conflicts += [(frozenset([latent.name]), chooser.leaves) for chooser in choosers]
        elif kind in ("beta", "dirichlet"):
            result = 1.0 if kind == "beta" and op == "sub" and expr.args[0].equals(1) else None
        elif op in _POWERS or op == "sign":
            result = known[0] * _POWERS.get(op, 0.0)
        elif op == "pow" and expr.args[1].size == 1 and not expr.args[1].leaves:
            result = known[0] * expr.args[1].detail.item()
        elif op in ("mul", "truediv") and sum(power != 0 for power in known.values()) <= 1:
            result = known.get(0, 0.0) + known.get(1, 0.0) * (1 if op == "mul" else -1)
            if len(known) == 1:
                conflicts.append((frozenset([latent.name]), expr.args[1 - own[0][0]].leaves))
        powers[expr] = result
    return powers.get(param)
