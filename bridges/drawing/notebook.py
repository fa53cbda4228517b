"""Notebook display.

`nfg`, `circuits` and `Picture` do not import this module. They load `bundle` from the entry point
group "nfg.display".
"""

from bridges.drawing.picture import Picture, render_picture
from bridges.drawing.subjects import Drawable, draw
from nfg import NFG, Plan, TooLargeError

MAX_DISPLAYED_ELEMENTS = 10_000
"""An object with more ports, steps or edges is not drawn automatically."""
MAX_SVG_MARKS = 3000
"""A picture with more marks is displayed as PNG, to keep the notebook small."""


def build_mime_bundle(subject: Drawable) -> dict[str, str | bytes]:
    """Return the MIME bundle of `subject`. If it is empty, a notebook shows the `repr`."""
    if _count_elements(subject) > MAX_DISPLAYED_ELEMENTS:
        return {}
    try:
        picture = subject if isinstance(subject, Picture) else draw(subject)
        if len(picture.marks) > MAX_SVG_MARKS:
            return {"image/png": render_picture(picture, "png", 110)}
        return {"image/svg+xml": render_picture(picture, "svg").decode()}
    except TooLargeError:
        return {}


def _count_elements(subject: Drawable) -> int:
    if isinstance(subject, NFG):
        return len(subject.port_variables) + len(subject.sizes)
    return len(subject.ssa_path if isinstance(subject, Plan) else getattr(subject, "children", ()))
