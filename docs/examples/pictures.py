"""Draw the pictures of the README and the manual: python docs/examples/pictures.py [DIRECTORY]"""

import sys
from pathlib import Path

import numpy as np

import bridges
import circuits
import nfg
from bridges import Formula, Picture, draw
from nfg import NFG, Parity, lattices, propagation
from nfg.diagrams import delta, levi_civita


def draw_contraction() -> Picture:
    """Draw a ring with two half-edges, the ring after two steps, and its partition function."""
    rng = np.random.default_rng(0)
    f, g, h, k = (rng.random([2] * rank) for rank in (3, 2, 3, 2))
    ring = NFG.from_factors([(f, "xac"), (g, "ab"), (h, "bdy"), (k, "cd")], "xy")
    step = NFG.from_factors([(m := np.einsum("xac,ab,cd->xbd", f, g, k), "xbd"), (h, "bdy")], "xy")
    contracted = NFG.from_factors([(z := nfg.contract(ring), "xy")], "xy")
    assert nfg.verify(ring, step)
    tables = {"f": f, "g": g, "h": h, "k": k, Formula("fgk"): m, "Z": z}
    return draw([ring, "=", step, "=", contracted], tables=tables, names=True, ports=False)


def draw_duality() -> Picture:
    """Draw a graph with three states per variable, whose dual has sign inverters."""
    table = np.arange(9).reshape(3, 3)
    factors = [(table, "xb"), (Parity(3), "bcy"), (table, "xc")]
    return draw(NFG.from_factors(factors, "xy"), labels={0: "f", 2: "g"}, dual=True)


def draw_circuit() -> Picture:
    """Draw a mixture of two product distributions."""
    x, y = circuits.variables("x y")
    first = (0.9 * x + 0.1 * ~x) * (0.8 * y + 0.2 * ~y)
    second = (0.2 * x + 0.8 * ~x) * (0.4 * y + 0.6 * ~y)
    mixture = (0.3 * first + 0.7 * second).circuit("network")
    return draw([mixture, "→", bridges.to_nfg(mixture)])


def draw_equation() -> Picture:
    eps, d = levi_civita(3), delta(3)
    return draw([eps(*"ijk") * eps(*"klm"), "=", d(*"il") * d(*"jm") - d(*"im") * d(*"jl")])


def draw_loop() -> Picture:
    model = lattices.ising(lattices.grid(3, 4), 0.4)
    loop = next(x for x in propagation.generalised_loops(model, 14) if len(x.edges) == 14)
    return draw(model, loop=loop, names=False, labels=[""] * len(model.factors))


def draw_convergence() -> Picture:
    model = lattices.ising(lattices.grid(6, 6), 0.4, 0.05)
    schedules = "sequential", "parallel"
    return draw({x: propagation.belief_propagation(model, schedule=x) for x in schedules})


def draw_plan() -> Picture:
    return draw(nfg.prepare(lattices.ising(lattices.grid(8, 8), 0.4), optimize="greedy").plan)


def main(output_directory: Path) -> None:
    for draw_example in (
        draw_contraction,
        draw_duality,
        draw_circuit,
        draw_equation,
        draw_loop,
        draw_convergence,
        draw_plan,
    ):
        draw_example().save(output_directory / f"{draw_example.__name__.removeprefix('draw_')}.svg")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "pictures")
