"""The HTML report."""

import base64
import io
import json
import os
import shutil
import subprocess
from dataclasses import asdict, replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from random_graphs import GraphFactory, create_random_graph
from random_networks import create_edge_case_networks, create_tiny_network, requantiser
from training_records import create_training_record
from tritflow.api.compile import compile_model, explore
from tritflow.api.hls import HlsResult
from tritflow.api.report import write_report
from tritflow.api.sim import Accuracy, Simulation
from tritflow.cli import main
from tritflow.data import Dataset
from tritflow.modelfile import load_model, save_model
from tritflow.report.diagrams import route_edges
from tritflow.report.images import WEIGHT_COLOURS, render_weights
from tritflow.report.page import CheckResults, render_page
from tritflow.report.statistics import measure_layers
from tritflow_common.errors import TritflowError
from tritflow_common.files import write_json
from tritflow_hw.frames import trial_frames
from tritflow_hw.target.board import load_board
from tritflow_ir.activations import Requantiser
from tritflow_ir.graph import chain_layers
from tritflow_ir.network import Network
from tritflow_ir.ops import POINTWISE, MaxPool, Window
from tritflow_ir.summary import summarise_layers
from tritflow_ir.types import Shape

MARKUP_NAME = '<b>"; $x'
SYNTHESIS = {
    "tool": "Yosys 9",
    "luts": 60_000,
    "flip_flops": 5,
    "dsps": 0,
    "bram18s": 0,
    "cells": {},
}


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.words = [], []
        self.feed(html)
        self.text = " ".join(self.words)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.words += data.split() if self.lasttag != "style" else []

    def find_all(self, tag_name):
        return [attributes for tag, attributes in self.tags if tag == tag_name]


@pytest.fixture
def build(tmp_path):
    network = create_tiny_network()
    first, *others = network.layers
    network = replace(
        network,
        nodes=chain_layers([replace(first, name=MARKUP_NAME), *others]),
        classes=(MARKUP_NAME, "é", "</table><script>"),
        metadata={"tritflow.training": json.dumps(create_training_record())},
    )
    return compile_model(network, tmp_path / "rtl")


def render_report(build):
    return ParsedPage(write_report(build, build.folder.parent / "report.html").read_text("utf-8"))


def write_record(build, name, **result):
    result = {"fingerprint": build.manifest["fingerprint"], **result}
    (build.folder / f"{name}.json").write_text(json.dumps(result))


def test_new_build_shows_training_record_and_no_check_results(build):
    page = render_report(build)
    assert "FP32 network 87.5% Ternary integer model 75.0%" in page.text
    assert f"{MARKUP_NAME} 3 1 · 75.0% é 1 3 · 75.0% </table><script> · · · -" in page.text
    assert "precision 75.0% 75.0% -" in page.text
    assert "trained on simulated radar data" in page.text
    assert f"{build.manifest['estimate']['luts']:,} LUT estimate" in page.text
    work = "Additions {additions:,} Memory reads {memory_reads:,} Memory writes {memory_writes:,}"
    assert work.format(**build.manifest["operations"]) in page.text
    assert page.text.count("not run") == 6
    assert len(page.find_all("polyline")) == 4
    assert len(page.find_all("img")) == 2 + 3
    assert not page.find_all("script")
    links = [
        attributes[key]
        for _, attributes in page.tags
        for key in ("src", "href")
        if key in attributes
    ]
    assert all(link.startswith("data:") for link in links)


@pytest.mark.parametrize("board", ["pynq-z2", "generic", "icebreaker", "arty-a7-35t"])
def test_engine_has_a_report_without_the_estimates_that_it_lacks(tmp_path, board):
    build = compile_model(
        create_tiny_network(), tmp_path / "rtl", architecture="sequential", board=board
    )
    page = render_report(build)
    assert "One engine runs the layers" in page.text
    assert "Flip-flops" not in page.text


def test_data_gives_the_most_confident_errors(build):
    network = load_model(build.model)
    frames = trial_frames(network, 40)
    labels = network.run(frames).argmax(axis=1)
    true_labels = (labels + (np.arange(40) < 3)) % 3
    data = Dataset(x=frames, y=true_labels, classes=network.classes)
    path = write_report(build, build.folder / "a.html", data=data, check_input=False)
    page = ParsedPage(path.read_text("utf-8"))
    assert [image["alt"] for image in page.find_all("img")].count("A misclassified frame") == 3
    true_name, predicted_name = (network.classes[y[0]] for y in (true_labels, labels))
    assert f"{true_name} classified as {predicted_name} confidence" in page.text
    assert "correct on 92.5% of 40 frames" in page.text
    data_table = page.text.partition("of 40 frames")[2]
    precisions = [np.mean(true_labels[labels == k] == k) if k in labels else None for k in range(3)]
    cells = ["-" if value is None else f"{value:.1%}" for value in precisions]
    assert f"precision {' '.join(cells)}" in data_table
    assert "measured on 40 frames" in page.text
    assert len(page.find_all("circle")) == len(explore(network)) + 1


def test_layer_statistics_count_saturation_and_rounding_but_not_the_relu():
    one = np.ones(1, int)
    halve = Requantiser(one, one, -10 * one, 0, 100, "FLOOR")
    layer = MaxPool(name="halve", window=POINTWISE, activation=halve)
    network = Network(input_shape=Shape(1, 4, 1), nodes=chain_layers([layer]))
    [(saturation, error)] = measure_layers(network, np.reshape([0, 13, 50, 250], (1, 1, 4, 1)))
    assert saturation == 0.25
    assert error == pytest.approx(np.hypot(0.5, 20) / np.linalg.norm([1.5, 20, 120]))


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_skip_connections_have_their_own_tracks(seed):
    network = create_random_graph(seed)
    edges = route_edges(network)
    for index, node in enumerate(network.nodes):
        assert {edge.source for edge in edges if edge.target == index + 1} == set(node.inputs)
        tracks = [edge.track for edge in edges if edge.source <= index < edge.target]
        assert len(tracks) == len(set(tracks))


def test_editing_rtl_makes_results_stale(build):
    write_record(build, "synth", **SYNTHESIS)
    assert "60,000" in render_report(build).text
    build.sources[0].write_text("// Edited by hand.")
    assert "60,000" not in render_report(build).text


def test_measurements_replace_estimates_unless_stale(build):
    write_record(build, "synth", **SYNTHESIS)
    path = {"start": "a", "end": "b", "logic_ns": 3, "routing_ns": 3.6, "levels": 3, "nets": []}
    write_record(build, "route", device="ECP5", clock_mhz=151.2, critical_path=path, cells={})
    write_record(build, "bitstream", board="pynq-z2", clock_mhz=125.0, slack_ns=0.4)
    text = render_report(build).text
    assert "60,000 of 53,200 112.8%, too many" in text
    assert "60,000 LUT 113% of the board" in text
    assert "151 MHz on the ECP5" in text
    assert f"{125e6 / build.manifest['cycles_per_frame']:,.0f} frames per second at 125 MHz" in text
    write_record(build, "synth", **SYNTHESIS, fingerprint="earlier")
    write_record(build, "bitstream", board="kv260", clock_mhz=125.0, slack_ns=0.4)
    text = render_report(build).text
    assert "60,000" not in text
    assert "125 MHz" not in text


def test_hls_result_is_shown_only_for_same_model(build, tmp_path):
    directory = tmp_path / "hls"
    result = HlsResult(project="p", part="x", frames=32, source="noise", synthesised=False)
    write_json(directory / "hls.json", {"format_version": 1, **asdict(result)})
    shutil.copy(build.model, directory)
    assert "on 32 frames (noise). Vitis HLS did not run." in render_report(build).text
    save_model(create_tiny_network(1), directory / build.model.name)
    assert "32 frames" not in render_report(build).text
    with pytest.raises(TritflowError, match="hls: expected the hls4ml project"):
        write_report(build, tmp_path / "report.html", hls=directory)


def test_passed_simulation_shows_its_coverage(build):
    counts = {"frames": 40, "stream_frames": 4, "stress_frames": 9, "layers_compared": 3}
    timing = {"cycles_per_frame": 36, "latency_cycles": 70, "frames_per_second": 1.0}
    accuracy = Accuracy(percent=62.5, frames=8, scope="two groups", simulated=True)
    result = Simulation(**counts, **timing, source="a.npz", accuracy=accuracy)
    write_record(build, "sim", passed=True, failure=None, **asdict(result))
    text = render_report(build).text
    assert "on 40 frames (a.npz), at 36 cycles per frame and a latency of 70" in text
    assert "correct on 62.5% of 8 simulated frames: two groups" in text
    assert "Cycle counts are measured in simulation" in text


def test_failed_simulation_is_shown_first(build):
    write_record(build, "sim", passed=False, failure="layer <i> differs")
    text = render_report(build).text
    assert text.index("failed its simulation: layer <i> differs") < text.index("Sample frames")
    assert "Every logit equals" not in text


@pytest.mark.parametrize("content", ["", "[1]", "{}", '{"fingerprint": "%s", "luts": "many"}'])
def test_corrupt_record_is_rejected_and_keeps_previous_page(build, tmp_path, content):
    (tmp_path / "report.html").write_text("earlier")
    (build.folder / "synth.json").write_text(content.replace("%s", build.manifest["fingerprint"]))
    with pytest.raises(TritflowError, match=r"synth\.json is corrupt"):
        render_report(build)
    assert (tmp_path / "report.html").read_text() == "earlier"


def test_model_without_training_record_has_report(tmp_path, capsys):
    for index, network in enumerate(list(create_edge_case_networks().values())[:6]):
        build = compile_model(network, tmp_path / str(index))
        assert main(["report", str(build.folder), "-o", str(tmp_path / "report.html")]) == 0
        page = ParsedPage((tmp_path / "report.html").read_text("utf-8"))
        assert "no record of its training" in page.text
        assert all(layer.name in page.text for layer in network.layers)


def test_each_weight_is_one_pixel_in_its_colour(build):
    weights = create_tiny_network().layers[0].weights
    url = next(
        image["src"] for image in render_report(build).find_all("img") if "weights" in image["alt"]
    )
    rendered = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))
    np.testing.assert_array_equal(rendered[:, 4:7], weights[1, ..., 0] + 1)
    pixels = np.asarray(render_weights(np.array([-1, 0, 1]).reshape(1, 1, 1, 3)).convert("RGB"))
    assert [bytes(pixel).hex() for pixel in pixels[0]] == list(WEIGHT_COLOURS.values())


@pytest.mark.parametrize("max_magnitude", [1, 2, 7, 8, 128, 255])
def test_weight_shades_keep_sign_and_order(max_magnitude):
    weights = np.arange(-max_magnitude, max_magnitude + 1)
    image = render_weights(weights.reshape(1, 1, 1, -1))
    shades, pixels = np.asarray(image, int)[0], np.asarray(image.convert("RGB"))[0]
    np.testing.assert_array_equal(np.sign(shades - shades[max_magnitude]), np.sign(weights))
    assert (np.diff(shades) >= 0).all()
    colours = [bytes(pixel).hex() for pixel in pixels[[0, max_magnitude, -1]]]
    assert colours == list(WEIGHT_COLOURS.values())


def render_without_hardware(network, build):
    """Return the page for `network` as if its RTL came from Vitis, so that nothing is compiled."""
    manifest = build.typed_manifest.model_copy(update={"layers": []})
    return render_page(network, manifest, load_board(manifest.board), CheckResults(*[None] * 5))


def test_residual_graph_shows_kinds_inputs_and_weight_widths(build):
    factory = GraphFactory(0, (6, 6, 1))
    stem = factory.add_conv(0, 8, Window((3, 3), (1, 1), (1, 1, 1, 1)), requantiser(), bits=8)
    branch = factory.add_conv(stem, 8, POINTWISE, requantiser())
    factory.add_dense(factory.add_sum([stem, branch], requantiser()), 3, bits=4)
    text = ParsedPage(render_without_hardware(factory.build_network(), build)).text
    assert "conv0 convolution 3\N{MULTIPLICATION SIGN}3, 8-bit weights" in text
    assert "add2 add inputs: conv0, conv1" in text
    assert text.count("inputs:") == 1
    assert "1,000 weights (4-bit, 8-bit, ternary)" in text
    assert f"they take {(72 * 8 + 64 * 2 + 864 * 4) // 8} bytes" in text


def test_layers_with_same_name_are_distinguished():
    network = create_tiny_network()
    layers = [replace(layer, name="input") for layer in network.layers]
    names = [layer.name for layer in summarise_layers(replace(network, nodes=chain_layers(layers)))]
    assert len({"input", *names}) == len(layers) + 1


@pytest.mark.parametrize(("layer_count", "output_count"), [(200, 150), (1, 20_000)])
def test_page_size_is_bounded_for_large_models(build, layer_count, output_count):
    factory = GraphFactory(0, (1, 1, 150))
    for tensor in range(layer_count):
        factory.add_dense(tensor, output_count, requantiser() if layer_count > 1 else None, bits=8)
    html = render_without_hardware(factory.build_network(), build)
    assert len(html) < 1_000_000
    assert html.count("(cropped)") == layer_count


def test_many_classes_show_frequent_errors_instead_of_matrix(build):
    factory, confusion = GraphFactory(0, (1, 1, 2)), np.eye(300, dtype=int) * 50
    factory.add_dense(0, 300)
    confusion[7, 250], confusion[9, 3] = 4, 11
    record = create_training_record(confusion=confusion.tolist())
    network = factory.build_network(metadata={"tritflow.training": json.dumps(record)})
    page = ParsedPage(render_without_hardware(network, build))
    assert "Frames 9 3 11 7 250 4" in page.text
    assert len(page.find_all("td")) < 100


@pytest.mark.parametrize(
    "record", ["{", "[]", json.dumps(create_training_record(confusion=[[1, 2], [3, 4]]))]
)
def test_corrupt_training_record_is_rejected(build, record):
    save_model(replace(create_tiny_network(), metadata={"tritflow.training": record}), build.model)
    with pytest.raises(TritflowError, match="training"):
        render_report(build)


def test_chromium_renders_report(build, tmp_path, require_program):
    chromium = require_program("chromium", "google-chrome")
    page = write_report(build, tmp_path / "report.html")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync", "dump-dom"]
    flags += ["disable-background-networking", "disable-component-update", "window-size=1000,2400"]
    flags += [f"user-data-dir={tmp_path / 'profile'}", f"screenshot={tmp_path / 'page.png'}"]
    flags += ["no-sandbox"] * (os.geteuid() == 0)
    command = [chromium, *(f"--{flag}" for flag in flags), page.as_uri()]
    rendered = ParsedPage(
        subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    )
    assert MARKUP_NAME in rendered.text
    assert rendered.find_all("img")[0]["alt"] == f"A frame of {MARKUP_NAME}"
    assert not rendered.find_all("script")
    colours = {
        colour for _, colour in Image.open(tmp_path / "page.png").convert("RGB").getcolors(2**24)
    }
    assert (251, 252, 191) in colours  # The brightest pixel of a sample frame.
