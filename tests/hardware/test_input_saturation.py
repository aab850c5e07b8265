"""Every input word has one meaning, in the integer model and in the RTL."""

import numpy as np
import pytest

from random_networks import BIPOLAR, POINT, ChainFactory
from tritflow.api.compile import compile_model
from tritflow_ir.quantiser import InputQuantiser
from tritflow_sim.icarus import check_frames

QUANTISERS = {
    "uint1": InputQuantiser(high=1),
    "uint4": InputQuantiser(high=15),
    "narrow uint8": InputQuantiser(high=254),
    "positive minimum": InputQuantiser(low=19, high=171),
    "int4": InputQuantiser(low=-8, high=7),
    "narrow int2": InputQuantiser(low=-1, high=1),
    "narrow int8": InputQuantiser(low=-127, high=127),
    "bipolar": BIPOLAR,
    "uint9": InputQuantiser(high=511),
    "int9": InputQuantiser(low=-1, high=255),
    "positive minimum in two bytes": InputQuantiser(low=300, high=4095),
    "int12": InputQuantiser(low=-2048, high=2047),
    "narrow int16": InputQuantiser(low=-32767, high=32767),
    "uint16": InputQuantiser(high=65535),
}


@pytest.mark.parametrize("name", QUANTISERS)
def test_input_words_saturate_to_the_quantiser_range(tmp_path, name):
    quantiser = QUANTISERS[name]
    network = ChainFactory(0, (2, 4, 2), quantiser).max_pool(POINT).network()
    dtype = quantiser.integer_dtype
    values = np.arange(256)
    if dtype.itemsize > 1:
        limits = np.add.outer([0, 2**15, quantiser.low, quantiser.high], np.arange(-4, 4))
        values = np.append(limits, np.random.default_rng(0).integers(2**16, size=224))
    values = values.astype(dtype)
    if quantiser.bipolar:
        expected = np.where(values < 0, -1, 1)
    else:
        expected = values.clip(quantiser.low, quantiser.high)

    run = check_frames(compile_model(network, tmp_path), network, values.reshape(-1, 2, 4, 2))

    assert np.array_equal(run.logits.ravel(), expected)
