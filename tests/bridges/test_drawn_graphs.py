"""Pictures of graphs and equations."""

import itertools

import networkx
import numpy as np
import pytest
import sympy
from marks import build_ones_graph, extract_network, list_boxes, list_circles, list_texts
from oracles import RandomProblem

import nfg
from bridges import draw
from bridges.drawing import marks
from bridges.drawing.diagram import EQUALITY, INVERTER, PARITY, TERMINAL, Diagram
from bridges.drawing.marks import Line, Shape
from bridges.drawing.routes import is_inside, sample_line
from bridges.drawing.text import MINUS
from nfg import NFG, propagation
from nfg.diagrams import antisymmetriser, cross, delta, dot, levi_civita, vertex
from nfg.lattices import grid, ising, torus


def find_overlaps(picture):
    """Return the overlapping pairs of boxes and labels, except for a box and its label."""
    shapes = {x.centre: x.size for x in picture.marks if isinstance(x, Shape) and x.size.real > 5}
    labels = [(x.centre, x.extent) for x in picture.texts if x.centre not in shapes]
    return [
        (first, second)
        for (first, size), (second, extent) in itertools.combinations([*shapes.items(), *labels], 2)
        if is_inside(np.array([first]), np.array([second]), np.array([size + extent])).item()
    ]


def hash_topology(network):
    """Hash `network`. Edges are subdivided, so that self-loops and parallel edges count."""
    links = [((), index) for index in range(network.number_of_edges())]
    simple = networkx.Graph(
        (link, end) for link, ends in zip(links, network.edges(), strict=True) for end in ends
    )
    simple.add_nodes_from(network)
    networkx.set_node_attributes(simple, {x: str(x in network) for x in simple}, "kind")
    return networkx.weisfeiler_lehman_graph_hash(simple, node_attr="kind", iterations=12)


def generate_graphs():
    for seed in range(25):
        graph = RandomProblem(np.random.default_rng(seed)).graph
        yield NFG.from_factors(
            [x for x in graph.factors if x[1]],
            graph.external,
            sizes=dict(zip(graph.variables, graph.sizes, strict=True)),
        )
    for seed in range(8):
        yield ising(networkx.random_labeled_tree(4 + 5 * seed, seed=seed), 0.1, seed % 2)
        yield ising(networkx.gnm_random_graph(4 + seed, 5 + 2 * seed, seed=seed), 0.1, seed % 2)
    yield from (ising(x) for x in [torus(3, 4), torus(1, 2), networkx.star_graph(20)])
    yield ising(networkx.path_graph(40), 0.1, 0.1)


def test_picture_shows_normal_form_without_overlaps():
    for graph in generate_graphs():
        picture, expected = draw(graph), networkx.MultiGraph()
        port_vertices = np.arange(graph.vertex_count).repeat(np.diff(graph.normal_form.starts))
        expected.add_nodes_from(range(graph.vertex_count))
        expected.add_edges_from(port_vertices[graph.edges].tolist())
        expected.add_edges_from(
            (x, ~index) for index, x in enumerate(port_vertices[graph.half_edges].tolist())
        )
        assert hash_topology(extract_network(picture)) == hash_topology(expected), graph
        assert not find_overlaps(picture), graph
        assert len(graph.sizes) > 12 or set(map(str, graph.external)) <= set(list_texts(picture))


def test_empty_graph_is_drawn_as_one():
    assert list_texts(draw(NFG.from_factors([]))) == ["1"]


def test_self_loops_and_parallel_edges_are_separated():
    wires = [x for x in draw(build_ones_graph("aabbcde", "cde")).marks if isinstance(x, Line)]
    midpoints = [points[len(points) // 2] for points in map(sample_line, wires)]
    assert len(midpoints) == 5
    assert min(abs(a - b) for a, b in itertools.combinations(midpoints, 2)) > 10


@pytest.mark.parametrize(("row_count", "column_count"), [(3, 4), (5, 9), (41, 41)])
def test_grid_layout_is_independent_of_names_and_order(row_count, column_count):
    rng, lattice = np.random.default_rng(0), grid(row_count, column_count)
    names = dict(
        zip(lattice.nodes, map(str, rng.permutation(row_count * column_count)), strict=True)
    )
    bonds = rng.permutation([(names[a], names[b]) for a, b in lattice.edges]).tolist()
    centres = np.array([x.centre for x in list_boxes(draw(build_ones_graph(*bonds)))]).round(6)
    assert len(set(centres.tolist())) == len(centres)
    for values, coordinate_count in (
        (centres.real, 2 * column_count - 1),
        (centres.imag, 2 * row_count - 1),
    ):
        gaps = np.diff(np.unique(values))
        assert gaps == pytest.approx(np.full(coordinate_count - 1, gaps[0]), abs=1e-4)


def test_hidden_markov_model_layout_is_collinear():
    chain = [(f"x{i}", f"x{i + 1}") for i in range(4)] + [(f"x{i}", f"y{i}") for i in range(5)]
    picture = draw(build_ones_graph(*chain, external=[f"y{i}" for i in range(5)]))
    assert (
        len({x.anchor.imag for x in picture.texts if x.text in [f"f_{{{i}}}" for i in range(4)]})
        == 1
    )


@pytest.mark.parametrize(
    "network", [networkx.hexagonal_lattice_graph(20, 20), networkx.balanced_tree(3, 6)]
)
def test_large_graph_layout_has_short_edges(network):
    picture = draw(ising(network))
    lengths = [abs(a - b) for a, b in extract_network(picture).edges()]
    assert not picture.texts
    assert np.median(lengths) < abs(picture.size) / 30


def test_draw_raises_too_large_error_above_vertex_limit():
    graph = NFG.from_factors([(nfg.Equality(2), range(250_000))])
    with pytest.raises(nfg.TooLargeError, match="the limit is 200,000 vertices"):
        draw(graph)
    assert graph._repr_mimebundle_() == {}


def convert_to_graph(diagram, tables):
    """Return the graph over Z_3 that the nodes and inverters of `diagram` represent."""
    scopes, negation = [{} for _ in diagram.node_types], nfg.contract(vertex(np.eye(3)[[0, 2, 1]]))
    factors, external = [], []
    for wire, ends in enumerate(diagram.wires.tolist()):
        for side, node in enumerate(ends):
            scopes[node][diagram.ports[wire, side]] = wire, side
        is_inverted = diagram.is_inverted[wire].sum() % 2
        factors.append((negation if is_inverted else np.eye(3), [(wire, 0), (wire, 1)]))
    structured_factors = {EQUALITY: nfg.Equality(3), PARITY: nfg.Parity(3), INVERTER: nfg.Parity(3)}
    for node, (node_type, ports) in enumerate(zip(diagram.node_types, scopes, strict=True)):
        scope = [ports[port] for port in sorted(ports)]
        if node_type == TERMINAL:
            external += scope
        else:
            factors.append((structured_factors.get(node_type) or tables[node], scope))
    return NFG.from_factors(factors, external)


def test_dual_diagram_is_fourier_transform():
    rng = np.random.default_rng(0)
    tables = [rng.random([3] * rank) for rank in (4, 3, 1)]
    factors = [*zip(tables, ["aabc", "bcd", "d"], strict=True), (nfg.Parity(3), "de")]
    factors += [(nfg.Parity(3, [1, -1, 1]), "efx"), (nfg.Equality(3, [1, -1, 1]), "fcy")]
    graph = NFG.from_factors(factors, "xyb")
    diagram, z = Diagram.from_graph(graph, np.empty(0, int)), nfg.contract(graph)
    assert nfg.contract(convert_to_graph(diagram, tables)) == pytest.approx(z)
    dual_z = nfg.contract(convert_to_graph(diagram.to_dual(), list(map(np.fft.fftn, tables))))
    assert dual_z / dual_z.flat[0] == pytest.approx(np.fft.fftn(z) / z.sum())


def test_only_alphabets_with_signs_get_inverters():
    assert [
        len(list_circles(draw(build_ones_graph("ab", "ab", size=x), dual=True))) for x in (2, 3)
    ] == [0, 2]
    assert {r"\hat{f}_{0}", r"\hat{a}", "primal", "dual"} < {
        *list_texts(draw(build_ones_graph("a", "a"), dual=True))
    }


def test_equation_shows_signs_and_coefficients():
    u, v, w = (vertex(sympy.symbols(f"{name}:3")) for name in "uvw")
    picture = draw([cross(cross(u, v), w), "=", 2 * dot(u, w) * v - dot(v, w) * u / 3])
    signs = sorted((x for x in picture.texts if x.size == 12), key=lambda x: x.anchor.real)
    assert [x.text for x in signs] == ["=", "2", MINUS, "1/3"]
    assert [list_texts(picture).count(x) for x in ["u", "v", "w", r"\varepsilon"]] == [3, 3, 3, 2]
    assert not find_overlaps(picture)


def test_half_edge_positions_match_across_terms():
    eps, d = levi_civita(3), delta(3)
    picture = draw([eps(*"ijk") * eps(*"klm"), "=", d(*"il") * d(*"jm") - d(*"im") * d(*"jl")])
    i, j, m = (np.array([x.anchor for x in picture.texts if x.text == name]) for name in "ijm")
    assert len(list_boxes(picture)) == 2
    assert len({*np.sign((i - j).imag)}) == len({*np.sign((i - m).real)}) == 1


def test_long_sum_is_truncated():
    assert list_texts(draw(antisymmetriser(40, 5)))[-1] == "+ …"


def test_label_options_set_text():
    table = [[1, 2], [3, 4]]
    graph = NFG.from_factors([(table, "ab"), (np.eye(2), ["b", "_c"]), (table, ["_c", "a"])])
    assert list_texts(draw(graph, tables={"M": table})) == ["M", "f_{1}", "M", "a", "b"]
    assert list_texts(draw(graph, labels={1: "g2"}, names=False)) == ["f_{0}", "g_{2}", "f_{2}"]
    assert sorted(list_texts(draw(graph, labels=[""] * 3, names=True, ports=True)))[2:] == [
        *"1222",
        "_c",
        "a",
        "b",
    ]


def extract_red_edges(picture):
    return networkx.Graph(
        [x[:2] for x in extract_network(picture).edges(data="colour") if x[2] == marks.RED]
    )


def test_loop_is_highlighted():
    graph = ising(grid(3, 3), 0.3, 0.1)
    for loop in itertools.islice(propagation.generalised_loops(graph, 16), 6):
        red = extract_red_edges(draw(graph, loop=loop))
        assert (red.number_of_edges(), len(red)) == (len(loop.edges), len(loop.vertices))
        assert min(degree for _, degree in red.degree) == 2
    assert sorted(x for _, x in extract_red_edges(draw(graph, highlight=[(1, 1)])).degree) == [
        1
    ] * 5 + [5]
