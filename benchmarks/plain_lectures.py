"""The peer of `make run`: the four core models through pm.sample, pm.fit and the same ArviZ plots."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

with pm.Model() as coin:
    pm.Bernoulli("toss", pm.Beta("heads", 2, 2), observed=[1, 1, 1])

with pm.Model() as fruit:
    pm.Bernoulli("fruit", pm.math.switch(pm.Bernoulli("box", 0.4), 0.75, 0.25), observed=1)

with pm.Model() as gaussian:
    tau = pm.Gamma("tau", 1, 1)
    pm.Normal(
        "x",
        pm.Normal("mu", 0, tau=0.001 * tau),
        tau=tau,
        observed=[4.1, 5.6, 3.8, 6.3, 5.1, 4.7, 7.0, 4.4, 5.9, 5.2, 3.3, 5.5],
    )

with pm.Model() as polynomial:
    mean = np.vander(np.linspace(0, 1, 10), 10, increasing=True) @ pm.Normal("w", 0, tau=0.005, shape=10)
    pm.Normal("t", mean, tau=11.1, observed=[0.21, 0.48, 1.19, 0.63, 0.57, -0.52, -0.61, -1.28, -0.39, 0.24])

if __name__ == "__main__":
    plt.switch_backend("agg")
    for model in (coin, fruit, gaussian, polynomial):
        tree = pm.sample(chains=4, model=model, random_seed=1, progressbar=False)
        some = {"coords": {"w_dim_0": [0, 1, 2]}} if model is polynomial else {}  # a report shows three scalars too
        plots = [az.plot_trace(tree, **some), az.plot_rank(tree, **some)]
        if model is not fruit:
            pm.fit(model=model, random_seed=1, progressbar=False)
            tree.update(
                pm.sample_posterior_predictive(tree.isel(draw=slice(25)), model, random_seed=1, progressbar=False)
            )
            plots += [
                az.plot_energy(tree),
                az.plot_ppc_tstat(tree, t_stat="mean", kind="hist")
                if model is coin
                else az.plot_ppc_dist(tree, kind="ecdf", num_samples=40),
            ]
        if model in (gaussian, polynomial):
            plots.append(az.plot_pair(tree, **some))
        for plot in plots:
            plot.savefig("plot.png")
        plt.close("all")
