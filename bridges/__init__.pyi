from .circuits.compiling import to_circuit
from .circuits.graphs import polynomial_values, to_nfg
from .drawing.picture import Picture
from .drawing.subjects import draw
from .drawing.text import Formula
from .exchange.compressed import Approximation, contract_compressed
from .exchange.equations import from_cotengra, from_einsum, to_cotengra, to_einsum
from .exchange.graphical_models import from_pgmpy, from_pyagrum
from .exchange.graphs import from_networkx, to_networkx
from .exchange.tensor_networks import from_quimb, to_quimb
from .formats import read, write
from .formats.codes import read_code
from .formats.detectors import from_detector_model
from .formats.results import write_result
from .formats.rows import read_rows, write_rows
from .formats.shapes import read_shapes
from .formats.uai import read_evidence, read_query

__all__ = [
    "Approximation",
    "Formula",
    "Picture",
    "contract_compressed",
    "draw",
    "from_cotengra",
    "from_detector_model",
    "from_einsum",
    "from_networkx",
    "from_pgmpy",
    "from_pyagrum",
    "from_quimb",
    "polynomial_values",
    "read",
    "read_code",
    "read_evidence",
    "read_query",
    "read_rows",
    "read_shapes",
    "to_circuit",
    "to_cotengra",
    "to_einsum",
    "to_networkx",
    "to_nfg",
    "to_quimb",
    "write",
    "write_result",
    "write_rows",
]
