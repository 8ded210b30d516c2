"""The evidence: the log normaliser, where the prior has a mass of one or can be scaled to it."""

from collections.abc import Iterable
from dataclasses import replace

from answerkey.inference.common.errors import InvalidPosterior, NoExactAnswer, listing
from answerkey.inference.graph.model import Graph
from answerkey.inference.posterior.distribution import PriorMass
from answerkey.inference.solve.solver import EXACT


def prior_mass(graph: Graph) -> PriorMass:
    """An ordering or a similar transform keeps only part of the prior, and PyMC does not scale that part up."""
    if graph.improper_priors:
        return PriorMass(None)
    cut = [name for name, latent in graph.latents.items() if latent.constrained]
    handmade = [name for name, latent in graph.latents.items() if latent.handmade]
    if not cut and not handmade:
        return PriorMass(0.0)
    try:
        found = EXACT.solve(priors_of(graph, cut + handmade))
        # A user's own density that is proper counts as it is written, like a Potential.
        return PriorMass(found.log_normaliser, found.log_normaliser_error) if cut else PriorMass(0.0)
    except InvalidPosterior:
        return PriorMass(None)
    except NoExactAnswer as refusal:
        cause = f"a transform on {listing(cut)} cuts its prior down" if cut else f"{listing(handmade)} may be improper"
        return PriorMass(None, doubt=f"There is no evidence: {cause}, and the prior's mass is beyond reach. {refusal}")


def priors_of(graph: Graph, names: Iterable[str]) -> Graph:
    """Of some variables and their ancestors. The priors of all others integrate to one."""
    kept = set(names)
    for name, latent in reversed(graph.latents.items()):
        kept |= latent.prior.logp.leaves if name in kept else set()
    latents = {name: latent for name, latent in graph.latents.items() if name in kept}
    return replace(graph, latents=latents, sites=[latent.prior for latent in latents.values()])
