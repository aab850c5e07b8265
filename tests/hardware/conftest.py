import math
from copy import replace

import numpy as np
import pytest

from tritflow_hw.backends.dataflow.dse import DesignSpaceExplorer
from tritflow_hw.build import Build
from tritflow_hw.codegen.build_directory import write_core, write_top
from tritflow_hw.target.board import load_board
from tritflow_hw.target.families import FAMILIES


@pytest.fixture(scope="session")
def board():
    return load_board("pynq-z2")


@pytest.fixture
def patch_cost_model(monkeypatch):
    """Replace fields of one part of the cost model, for the PYNQ-Z2 boards loaded afterwards."""

    def patch(part_name, **changes):
        family = FAMILIES["zynq-7000"]
        part = getattr(family.cost_model, part_name)
        cost_model = replace(family.cost_model, **{part_name: replace(part, **changes)})
        monkeypatch.setitem(FAMILIES, family.name, replace(family, cost_model=cost_model))

    return patch


@pytest.fixture
def build_at_random_rate(tmp_path):
    """Write only the RTL, at a rate between the fastest and one 45 times slower.

    A period above `max_base_cycles` is reduced before it is jittered, to bound simulation time.
    """

    def build(network, seed, max_base_cycles=math.inf):
        rng, board = np.random.default_rng(seed), load_board("pynq-z2")
        explorer = DesignSpaceExplorer(network, board, max_dsp=int(rng.choice([0, 3, 220])))
        design = explorer.find_fastest_design()
        if (slowdown := rng.choice([1, 1.5, 3, 9, 30])) > 1:
            base_cycles = min(design.cycles_per_frame * slowdown, max_base_cycles)
            cycles = int(max(base_cycles, design.cycles_per_frame) * rng.uniform(1, 1.5))
            design = explorer.find_smallest_design(cycles)
            assert design.cycles_per_frame <= cycles
        core = write_core(design, board.device.family.cost_model.cells, tmp_path)
        return Build(tmp_path, write_top(core, network, board, tmp_path))

    return build
