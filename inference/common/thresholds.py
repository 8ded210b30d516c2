"""The numbers that decide whether an answer or a fit is trusted, and the limits of size and memory.

A number that only tunes an algorithm stays beside it. The sources:

- Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization, folding, and localization".
- Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance sampling".
"""

# An answer's error, in posterior sds
EXACT_ERROR = 1e-5  # an exact answer whose estimated error is larger is declined
REFERENCE_ERROR = 0.01  # that a sampled answer aims at by default: that of 10,000 independent draws
ROUGHEST_ERROR = 0.1  # of a sampled answer; with a larger error, a mean that is off by 0.3 sd could pass
ROUGHER_REWEIGHTED = 3.0  # times a truth's error, or that asked for, up to which reweighting it beats solving again
ROUGHEST_BRIDGE = 0.1  # nats; a larger error means that under a hundred terms carry a mean, too few to show a spread
LOO_BIAS = 0.01  # nats that reweighting may miss in one datum; it is added to the error, and with more there is a refit
ROUGHEST_RATIO = 0.03  # nats in the log of a mean importance ratio; beyond this, solving again is worth its cost

# What the checks of an exact answer allow
READING_TOLERANCE = 1e-9  # relative, against PyTensor's density: two orderings of one sum, with room for cancellation
CLOSED_FORM_NATS = 2e-6  # between a closed form and the whole density: a fifth of EXACT_ERROR
MOMENT_TOLERANCE = 1e-5  # sds, between two ways to add up the same nodes, or to integrate the same law
MISSED_MASS = 2e-6  # of the mass, weighted for second moments: less cannot move a moment by EXACT_ERROR
COUNT_REMAINDER = 1e-11  # of the mass, weighted likewise, that a sum over counts may leave out
CDF_ERROR = 1e-6  # a larger one shows that the nodes lie too far apart for the closed form between them

# A prior's mass is taken to be one within the sum of these
WHOLE_PRIOR = 1e-6  # nats: so little is quadrature's error, and moves no printed digit
PRIOR_MASS_SIGMAS = 4  # standard errors, where the mass was sampled

# A saved truth's log density, against a model's. Another version of a library changes less; another datum changes more
STORED_NATS = 1e-6
STORED_SHARE = 1e-11  # of the log density

# Pareto's k, of the tail of some terms (Vehtari et al. 2024)
HEAVY_K = 0.5  # above it the terms have no variance, so their mean has no standard error
UNRELIABLE_K = 0.7  # above it their mean settles too slowly to be used, even when smoothed. ArviZ warns here

# R-hat and the effective sample size (Vehtari et al. 2021)
REFERENCE_RHAT = 1.01  # of a long run: their recommendation, and posteriordb's rule
FIT_RHAT = 1.05  # of a graded fit. It is looser, since a sound run of the least ESS often exceeds 1.01 in some scalar
REFERENCE_ESS = 1000  # of draws that stand for the truth, or are reweighted; fewer show too little of their errors
FIT_ESS = 400  # of a graded fit: the least at which R-hat and the ESS can themselves be trusted
TOLERANCE_ESS = 200  # with fewer, all the draws may lie on one side of an interval's end, with a chance above YES_LEVEL
FIT_BFMI = 0.3  # below it ArviZ warns that a Hamiltonian sampler explores the energy too slowly
CONDITION_ESS = 100  # of the draws that meet a query's condition; fewer say little of an answer's error
QUANTILE_ESS = 10  # and of those beyond a quantile that it asks for
OVERLAP_ESS = 100  # of two posteriors' overlap, in a bridge between them; with fewer, its error cannot be believed
MIXTURE_ESS = 200  # of the mixture of leave-one-out posteriors; with fewer, the witness cannot tell what they lack

# Standard errors at which a witness objects
MOMENT_SIGMAS = 7.0  # draws against stated moments: skewed scalars reach 5 by chance among a large model's thousands
EXACT_MASS_SIGMAS = 5.0  # mass that an exact answer lacks, where a false alarm would cost the answer
SAMPLED_MASS_SIGMAS = 3.0  # and a sampled one: it is a mean of positive terms, whose law is skewed the safe way
FALSE_ALARM = 1e-3  # the chance that one check objects to a sound sampled answer, which costs only another attempt
STORED_FALSE_ALARM = 1e-9  # the same for a saved truth, so that a right one is never refused in practice

# What a working and a prediction are held to
WORKING_AGREEMENT = 2 * EXACT_ERROR  # in a probability or its log: an exact truth may be off by half of this
SAME_LAW = 1e-6  # relative and absolute: the same arithmetic in another order, with room for a Cholesky's rounding
SAME_JOINT_LAW = 1e-3  # nats, in a sum over a whole series; PyMC's jitter leaves a process's covariance few digits

# Where a user's operation may fail without spoiling an answer
FAILURE_STRETCH = 2.0  # takes a thousand draws from 3.2 sds to 6.5, beyond which a Gaussian holds 1e-10 of its mass
FAILURE_SHARE = 0.1  # of the prior: a region that holds more is no tail, and another mode may well lie in it

# Grading. docs/validation.md gives the rates that these lead to
GRADE_LEVEL = 0.002  # the chance of a false `differs`, over all the tests of one grade
YES_LEVEL = 0.01  # of each one-sided test that a fit is within the tolerance
EVIDENCE_LEVEL = 0.001  # of the t test of a fit's evidence, over its chains' estimates
CALIBRATION_LEVEL = 0.01  # the chance of a false `differs` in calibration, over all quantities together
CALIBRATION_REPLICATES = 100  # that were fitted; with fewer, passing shows too little
CALIBRATION_FAILURES = 0.02  # of the replicates; leaving more out could bend the ranks enough to matter
ESS_DISCOUNT = 0.85  # a fit's ESS is itself an estimate, and a false alarm is likeliest where it is too high
ESS_CAP = 1.25  # of its bulk ESS: an indicator's own is too high when a chain has seldom visited the tail
WILD_MEAN, WILD_SD = 0.3, 10  # an error in sds, and a ratio, that may be insignificant but cannot be called right
DRAWS_ROUNDING = 1e-5  # relative: a little above the error of single precision, and of Stan's six digits
COARSEST_ROUNDING = 0.5  # a step in sds: forgiving more than a quarter of an sd would make `agrees` mean little
ADVI_SHORTFALL = 0.05  # nats below its family's best ELBO at which ADVI counts as not converged
APPROXIMATION_TOLERANCE = 0.1  # sds by which an approximation may be off by default: too little to see in a figure
MATERIAL = 0.25  # sds; a smaller move of a posterior, or error of a prediction, changes no conclusion
MOVE_SIGMAS = 3.0  # standard errors by which a move must clear that, or fall short of it
RANKING_SIGMAS = 2  # standard errors, beyond which a gap in elpd is more than the luck of the data
MATERIAL_EVIDENCE = 1.0  # nats: a smaller change in the evidence is not worth a mention (Kass and Raftery 1995)
LOO_TOLERANCE = 0.1  # nats: too few to change a ranking
PSIS_SIGMAS = 3.0  # Monte Carlo errors by which PSIS must be off beyond that, to differ
FORMULA_AGREEMENT = 1e-8  # of a lecture's formula with the solver: far above rounding, and far below any slip

# The size and work beyond which the exact solver declines. docs/limits.md states the same figures
DIMENSIONS = 3  # continuous dimensions left to quadrature, in each independent part
STATES = 2**18  # joint states of the discrete variables that closed forms depend on
STRATA = {1: 600, 2: 100, 3: 12}  # by dimensions: states in each of which a quadrature is done by itself
TABLE = 2**24  # cells in one table of variable elimination
DENSE_BLOCK = 3_000  # scalars in a Gaussian block without a narrow band
SPARSE_WIDTH = 200  # bandwidth plus border of a larger block
NODES = 8_000_000  # evaluations in one quadrature
WORK = 4e10  # of one quadrature, in units of about a nanosecond
COVARIANCE = 3_000  # scalars in one covariance matrix
EXACT_REFITS = {0: 200, 1: 60, 2: 20}  # by dimensions: leave-one-out solves that take a few seconds, and beat draws

# Memory, in doubles. Any other allowance is a share of the first
MEMORY = 8e7  # 640 MB: the most that one set of draws may take, so that a few copies fit a laptop
HELD = MEMORY / 8  # in the draws that are held to answer one question
BATCH = MEMORY / 40  # in one array of a batch, of which a computation has many
