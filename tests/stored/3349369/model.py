"""The model from which the files beside this one were made."""

import numpy as np
import pymc as pm

with pm.Model(coords={"power": range(4)}) as model:
    x = pm.Data("x", np.linspace(-1, 1, 12))
    w = pm.Normal("w", 0, 1.5, dims="power")
    pm.Bernoulli("y", logit_p=x[:, None] ** np.arange(4) @ w, observed=[0, 1, 0, 0, 0, 1, 0, 1, 1, 0, 1, 1])
