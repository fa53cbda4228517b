"""Notebook display. The renderer is outside this package, and is loaded from an entry point."""


class NotebookDisplayMixin:
    """Makes a notebook display an object as a picture, if the object is small enough to draw."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        from importlib.metadata import entry_points

        renderers = entry_points(group="nfg.display", name="bundle")
        return next((renderer.load()(self) for renderer in renderers), {})
