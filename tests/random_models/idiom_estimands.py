"""Two more questions for a model of the idioms: its mean with an input set, and quantities over its new rows.

An input is set, in every row, to the value that it has in one row. Whatever is worked out from that input alone then
has that row's design, if what the old data fixed stays fixed; and every other term keeps its own.
"""

import numpy as np

from random_models.idiom_oracle import Gaussian, Question

# The effects whose designs each input decides.
IN_PYMC = {
    "dose": ["slope"],
    "X": ["w"],
    "age": ["curve"],
    "score": ["jump"],
    "load": ["response"],
    "height_data": ["per_height"],
    "site_number": ["effect", "per_soil"],
    "period_number": ["change", "first", "shocks", "drift"],
}


def questions(rng, model, meaning, asked):
    """`asked` holds the questions so far, by kind."""
    found, prediction = {}, asked.get("predict") or asked.get("forecast")
    if not isinstance(meaning, Gaussian) or prediction is None:
        return found
    if hasattr(model, "formula") or "mu" in model.named_vars:
        found["effect"] = effect(rng, model, meaning)
    if len(prediction.expected.get("y", ())) == len(set(meaning.data.row[meaning.data.new])):
        found["quantities"] = quantities(rng, meaning, prediction)
    return found


def laws(meaning, weights, designs=None, noisy=False):
    """Of weights @ the lines' means, or @ the data themselves."""
    design = np.hstack([(designs or {}).get(name, x.design) for name, x in meaning.effects.items()])
    noise = np.sqrt(weights**2 @ meaning.data.noise.to_numpy() ** 2) if noisy else 0
    return meaning._laws(weights @ design, weights @ meaning.data.offset.to_numpy(), noise)


def effect(rng, model, meaning):
    data, is_bambi = meaning.data, hasattr(model, "formula")
    lines = np.flatnonzero(~data.new & ~data.row.duplicated() & (data.seen if is_bambi else True))
    place = rng.integers(len(lines))
    fitted = {name: x.design * (name != "bias") for name, x in meaning.effects.items()}  # mu is without it
    setting, changed = (in_bambi if is_bambi else in_pymc)(rng, model, fitted, lines[place], place)
    rows = np.eye(len(data))[lines]
    var_names, expected = {"row": f"at(mu, {setting})"}, {"row": laws(meaning, rows, fitted | changed)}
    gaps = np.hstack([changed.get(name, x) - x for name, x in fitted.items()])[lines].mean(axis=0, keepdims=True)
    if np.abs(gaps).max() > 1e-6:  # or the effect has no sd to measure a fault in
        var_names["change"], expected["change"] = f"mean(at(mu, {setting}) - mu)", meaning._laws(gaps, 0, 0)
    return Question({"var_names": var_names}, expected)


def in_pymc(rng, model, designs, line, place):
    """An index is left alone if a second input shares its design, as in a varying slope or in several series."""
    partners = {"site_number": "visits", "period_number": "region"}
    inputs = [x for x in IN_PYMC if x in model.named_vars and partners.get(x) not in model.named_vars]
    name = rng.choice(inputs)
    changed = {x: np.tile(designs[x][line], (len(designs[x]), 1)) for x in IN_PYMC[name] if x in designs}
    return f"{name}={name}[{place}]", changed


def in_bambi(rng, model, designs, line, place):
    table = model.data.reset_index(drop=True).reindex(range(len(designs["dose"]))).astype({"site": object})
    terms = {"dose": "dose", "x": list(designs)[2], "arm": "arm", "level": "C(level)", "site": "(1|site)"}
    name = rng.choice([x for x, term in terms.items() if term in designs])
    changed = {terms[name]: np.tile(designs[terms[name]][line], (len(table), 1))}
    if name in ("dose", "x"):
        after = table.assign(**{name: table[name][line]})
        if "dose:x" in designs:
            gap = (after.dose * after.x - table.dose * table.x).fillna(0).to_numpy()
            changed["dose:x"] = designs["dose:x"] + gap[:, None]
        if "(0 + dose|site)" in designs:
            ratio = (after.dose / table.dose).fillna(0).to_numpy()
            changed["(0 + dose|site)"] = designs["(0 + dose|site)"] * ratio[:, None]
    value = table[name][line]
    return f"{name}={value!r}" if isinstance(value, str) else f"{name}=data({name})[{place}]", changed


def quantities(rng, meaning, prediction):
    """Means over the new rows, weighted by a column that the model does not read."""
    lines = np.flatnonzero(meaning.data.new & (meaning.data.name == "y"))
    people = rng.integers(1, 100, len(lines))
    weights = (people / people.sum() @ np.eye(len(meaning.data))[lines])[None]
    names = [name for name in ("y", "mu") if name in prediction.expected]
    data = prediction.arguments["data"]
    arguments = {
        "data": data | {"people": people} if isinstance(data, dict) else data.assign(people=people),
        "var_names": {f"mean {name}": f"sum({name} * people) / sum(people)" for name in names},
    }
    expected = {f"mean {name}": laws(meaning, weights, noisy=name == "y") for name in names}
    return Question(prediction.arguments | arguments, expected)
