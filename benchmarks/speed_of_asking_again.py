"""The rows of `make bench` for a second question, which is put to a saved truth from the shell."""

import tempfile
from pathlib import Path

from speed_from_cold import run
from timing import row, seconds

ALLOWED = 3  # seconds beyond the imports
SCRIPT = """
import numpy as np, pymc as pm
rng = np.random.default_rng(0)
clinics, doses = np.repeat(np.arange(12), 15), rng.normal(size=180)
cured = rng.logistic(size=180) < rng.normal(0.3, 0.8, 12)[clinics] + 0.5 * doses
with pm.Model() as model:
    clinic, dose = pm.Data("clinic", clinics), pm.Data("dose", doses)
    start = pm.Normal("start", pm.Normal("typical", 0, 2), pm.HalfNormal("spread", 1), shape=12)
    pm.Bernoulli("cured", logit_p=start[clinic] + pm.Normal("slope", 0, 2) * dose, observed=cured, shape=dose.shape)
"""
QUESTIONS = {"query": ["slope > 0.5"], "predict": ["--data", "new.csv"], "loo": []}


def again():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "clinics.py").write_text(SCRIPT)
        Path(folder, "new.csv").write_text("clinic,dose\n0,1\n5,-1\n")
        run(["-m", "answerkey", "reference", "clinics.py", "--out", "."], folder)
        imports = seconds(run, ["-c", "import answerkey.cli, answerkey.reports.dispatch"], folder)
        for command, words in QUESTIONS.items():
            spent = seconds(
                run, ["-m", "answerkey", command, "clinics.py", *words, "--reference", "reference.nc"], folder
            )
            work = f"`answerkey {command} --reference`, on a mixed model of 12 groups"
            row(work, f"the imports, plus {ALLOWED} s", spent, imports + ALLOWED, within=1)
