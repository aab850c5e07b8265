"""A seeded network that stores a front end."""

from dataclasses import replace

from random_networks import ChainFactory, requantiser
from tritflow.runtime.preprocessing import METADATA_KEY
from tritflow_ir.ops import Window


def create_radar_network(settings, seed=0):
    """Return a small network with random weights, as if trained on frames with `settings`."""
    relu = requantiser(multiplier_bits=3)
    chain = ChainFactory(seed, (*settings.size, 1)).conv(
        3, Window((3, 3), (3, 3), (1, 1, 1, 1)), relu
    )
    network = chain.dense(3).network()
    return replace(network, classes=("a", "b", "c"), metadata={METADATA_KEY: settings.to_json()})
