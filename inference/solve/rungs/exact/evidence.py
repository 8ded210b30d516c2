"""The prior's total mass, by which the normalising constant is divided to give the evidence (marginal likelihood).

The mass is one unless a prior is improper, is written by hand, or is restricted by a transform such as an ordering.
A restriction that keeps more of a prior at some values of its parents than at others says something about them, as a
censored datum does. It may then be data, which must not be divided out, so the evidence has two meanings.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from answerkey.inference.common.thresholds import PRIOR_MASS_SIGMAS, WHOLE_PRIOR
from answerkey.inference.errors import InvalidPosterior, NoExactAnswer, listing
from answerkey.inference.graph.model import Factor, Graph, keeps_a_fixed_share, with_ancestors
from answerkey.inference.posterior.distribution import PriorMass
from answerkey.inference.solve.rungs.exact.solver import EXACT


def prior_mass(graph: Graph, potentials: Collection[Factor] = ()) -> PriorMass:
    """Solve the priors whose mass is in doubt, without the data. PyMC does not renormalise a restricted prior.

    `potentials` are those that the user has declared to be prior.
    """
    if graph.improper_priors and not potentials:
        return PriorMass(None)
    cut = [name for name, latent in graph.latents.items() if latent.constrained]
    handmade = [name for name, latent in graph.latents.items() if latent.handmade]
    if not (cut or handmade or potentials):
        return PriorMass(0.0)
    tilted = [name for potential in potentials for name in potential.logp.leaves]
    priors = priors_of(graph, cut + handmade + tilted + graph.improper_priors)
    priors = replace(priors, factors=[*priors.factors, *potentials])
    if not priors.latents:
        return PriorMass(priors.log_constant)
    try:
        found = EXACT.solve(priors)
    except InvalidPosterior:
        return PriorMass(None)
    except NoExactAnswer as refusal:
        if potentials:
            cause = f"the Potential {listing(x.name for x in potentials)} changes the prior"
        elif cut:
            cause = f"a transform on {listing(cut)} cuts its prior down"
        else:
            cause = f"{listing(handmade)} may be improper"
        return PriorMass(None, doubt=f"There is no evidence: {cause}, and the prior's mass is beyond reach. {refusal}")
    return judged_mass(graph, found.log_normaliser, found.log_normaliser_error, declared=bool(potentials))


def judged_mass(graph: Graph, log_mass: float, error: float, *, declared: bool = False) -> PriorMass:
    """The mass, if dividing by it has one meaning. It is `declared` if Potentials that are prior went into it."""
    cut = [latent for latent in graph.latents.values() if latent.constrained]
    if abs(log_mass) <= WHOLE_PRIOR + PRIOR_MASS_SIGMAS * error:
        return PriorMass(log_mass, error) if cut or declared else PriorMass(0.0)
    if telling := [latent.name for latent in cut if not keeps_a_fixed_share(latent)]:
        fault = f"the transform on {listing(telling)} may be prior or data: what it cuts off depends on other unknowns"
        return PriorMass(None, fault=fault)
    if not (cut or declared):
        handmade = listing(name for name, latent in graph.latents.items() if latent.handmade)
        return PriorMass(None, fault=f"the density written for {handmade} does not integrate to 1")
    return PriorMass(log_mass, error)


def priors_of(graph: Graph, names: Iterable[str]) -> Graph:
    """The joint prior of some variables and their ancestors. The priors of all others integrate to one."""
    latents = with_ancestors(graph.latents, names)
    return replace(graph, latents=latents, factors=[latent.prior for latent in latents.values()])
