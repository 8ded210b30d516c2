"""Results that show themselves in a notebook."""


class Shown:
    """A notebook asks the result itself for its view, so this is the one call from `inference` up to `reports`."""

    def _repr_html_(self) -> str | None:
        from answerkey.reports.dispatch import notebook_html

        return notebook_html(self)
