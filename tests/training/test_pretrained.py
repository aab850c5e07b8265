import numpy as np

from tritflow import load_dataset, load_model
from tritflow.pretrained import GLASGOW


def test_pretrained_model_loads_with_credit():
    network = load_model(GLASGOW)
    assert network.classes == ("walk", "sit_down", "stand_up", "pick_up", "drink", "fall")
    assert "University of Glasgow" in network.metadata["credit"]


def test_pretrained_model_classifies_training_frames(shared):
    network, data = load_model(GLASGOW), load_dataset(shared / "data" / "glasgow.npz")
    labels = network.run(network.quantise(data.x[::8])).argmax(axis=1)
    assert np.mean(labels == data.y[::8]) > 0.95
