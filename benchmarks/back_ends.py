"""Would compiling repay importance sampling? Times the whole log density of the cases in ../shared/beyond both ways."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import join_nonshared_inputs
from speed_of_references import models, timed
from timing import seconds

from answerkey.inference.common.arrays import numerics
from answerkey.inference.graph.flat import unflatten
from answerkey.inference.graph.program import Program
from answerkey.inference.solve.problem import read_graph

POINTS = 4096
CASES = ("wells_logistic", "ordinal_ratings", "election_crossed", "unlabelled_mixture", "hmm_drive_0", "lotka_volterra")


def compiled(model, points):
    """By Numba, with the loop over the points inside the compiled code."""
    (density,), flat = join_nonshared_inputs(model.initial_point(), [model.logp()], model.value_vars)
    density, batch = pytensor.graph.rewrite_graph(density, include=("canonicalize", "stabilize")), pt.matrix()
    looped = pytensor.map(lambda x: pytensor.graph.graph_replace(density, {flat: x}), [batch], return_updates=False)
    function = pytensor.function([batch], looped, mode="NUMBA")
    function(points[:1])
    return function


def main():
    print(f"| Model | NumPy, µs a point | Numba, µs a point | Compiling, s | Points that repay it |\n|---{'|--:' * 4}|")
    for name, model in models("beyond", CASES.__contains__):
        graph, start = read_graph(model), model.initial_point()
        centre = np.concatenate([np.ravel(start[x.name]) for x in model.value_vars])
        points = centre + 0.05 * np.random.default_rng(0).normal(size=(POINTS, len(centre)))
        program, leaves = Program([graph.log_density()]), unflatten(graph.latents, points)
        function, compiling = timed(compiled, model, points)
        with numerics():
            np.testing.assert_allclose(program.over(leaves, POINTS)[0], function(points), rtol=1e-6)
            ours, theirs = seconds(program.over, leaves, POINTS) / POINTS, seconds(function, points) / POINTS
        repaid = f"{compiling / (ours - theirs):,.0f}" if theirs < ours else "never"
        print(f"| `{name}` | {1e6 * ours:.3g} | {1e6 * theirs:.3g} | {compiling:.1f} | {repaid} |", flush=True)


if __name__ == "__main__":
    main()
