"""Say in words how a posterior was found, and what in the model deserves a second look."""

from collections import Counter
from collections.abc import Sequence

from answerkey.inference.common.errors import listing
from answerkey.inference.graph.expr import walk
from answerkey.inference.graph.model import Graph
from answerkey.inference.posterior.mixture import Mixture
from answerkey.inference.solve.blocks.gaussian.banded import BandedBlock

_FAMILIES = {"beta": "Beta", "dirichlet": "Dirichlet", "gamma": "Gamma", "inverse gamma": "InverseGamma"}


def describe(mixtures: Sequence[Mixture]) -> str:
    parts = [mixture for mixture in mixtures if mixture.given.part.scalars]
    counts = Counter(line for mixture in parts for line in _steps(mixture))
    lines = [line if count == 1 else f"{line} ({count} parts like this.)" for line, count in counts.items()]
    if len(lines) > 12:
        lines[12:] = [f"There are {len(lines) - 12:,} more steps of these kinds."]
    if len(parts) > 1:
        lines.insert(0, f"The model splits into {len(parts):,} independent parts, solved one by one.")
    return "\n".join([*lines, "The result was checked against PyMC's own log density at points drawn from it."])


def _steps(mixture: Mixture) -> list[str]:
    given, steps = mixture.given, []
    nodes = [*given.quadrature, *given.listed]
    lead = f"Given {listing(nodes)}, the" if nodes else "The"
    if given.gaussian:
        size = given.gaussian.system.size
        how = "banded Cholesky" if isinstance(given.gaussian.algebra, BandedBlock) else "QR"
        steps.append(
            f"{lead} log density is quadratic in {listing(given.readouts)}, so the posterior is Gaussian in "
            f"{size:,} dimension{'s' * (size > 1)}; it is solved by {how}."
        )
    for conjugate in given.conjugates:
        name, family = conjugate.latent.name, _FAMILIES[conjugate.kind]
        if not nodes and conjugate.latent.value.size == 1:
            cells = conjugate.update(given.reference, 1).cells.ravel()
            family += f"({cells[0]:.6g}, {cells[1]:.6g})"
        children = listing(site.name for site in conjugate.children)
        because = f"is conjugate to {children}" if children else "meets no data"
        steps.append(f"{lead} prior of {name} {because}, so its posterior is {family}.")
    if given.network:
        steps.append(
            f"The discrete {listing(given.network.scalars)} {'is' if len(given.network.scalars) == 1 else 'are'} "
            f"summed out by variable elimination; the largest table has {given.network.largest:,} cells."
        )
    if given.listed:
        steps.append(
            f"All {given.states:,} states of {listing(given.listed)} are weighed, each with its own closed form."
        )
    for name in mixture.tables:
        window = given.windows[name]
        if window.open_low or window.open_high:
            steps.append(f"The sum over {name} runs from {window.low:,} to {window.high:,}; the rest is negligible.")
    if mixture.quadrature:
        modes = len(mixture.modes) if len(mixture.quadrature.peaks) > 1 else 1
        steps.append(
            f"{'That leaves' if steps else 'There is no closed form for'} {listing(given.quadrature)}, integrated in "
            f"{given.dims} dimension{'s' * (given.dims > 1)} by {mixture.quadrature.rule.kind}, around "
            f"{'one mode' if modes == 1 else f'{modes} modes'}."
        )
    return steps


def broadcast_warnings(graph: Graph) -> list[str]:
    """A column of data against a row of means makes a square of terms, which is rarely what was meant."""
    found = []
    for site in graph.sites:
        if site.role == "observed" and site.value is not None:
            terms, data = site.logp.size, site.value.size
        elif site.role == "potential":
            terms, data = next(
                (
                    (x.size, arg.size)
                    for x in walk([site.logp])
                    if x.op == "sub" and len(x.shape) == 2 and all(1 < arg.size < x.size for arg in x.args)
                    for arg in x.args
                    if not arg.leaves and not any(y.op == "logsumexp" for y in walk([site.logp]))
                ),
                (0, 0),
            )
        else:
            continue
        if terms > data:
            found.append(
                f"Broadcasting gives {site.name} {terms:,} likelihood terms for {data:,} data values, so each value "
                "counts several times. If that is not meant, check the shapes: (n, 1) against (n,) makes (n, n)."
            )
    return found
