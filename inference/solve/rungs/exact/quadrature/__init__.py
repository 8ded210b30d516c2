"""Numerical integration of a posterior over up to three unconstrained coordinates.

`rules` finds the modes (`modes`), tests the tails (`tails`), and integrates by the trapezoid rule (`grid`) or by
adaptive Clenshaw–Curtis quadrature (`panels`). `joint` and `strata` turn the rule into weighted nodes, and `marginals`
gives CDFs. A fourth coordinate is added only to find the marginal of a variable in closed form.
"""
