"""The CNN's architecture, its reconstruction method and its pretrained weights."""

from dataclasses import replace

import keras
import numpy as np
import pytest

from ctislib import Instrument, metrics, networks, reconstruct, scenes
from ctislib.files.weights import PRETRAINED_DIRECTORY
from ctislib.networks.axis_convolutions import KERNEL_KNOTS, LongConv2D, StepConv2D
from ctislib.networks.layers import AlignOrders
from ctislib.networks.methods import CNNSolver
from ctislib.optics.instrument import get_paper_shifts
from ctislib.solvers.base import Measurement

FIVE_BAND_INSTRUMENT = Instrument.ideal((100, 100), get_paper_shifts(5))


@pytest.fixture(scope="module")
def chart():
    return scenes.colorchecker().crop(30, 30).select(5).data


@pytest.mark.parametrize(("band_count", "block_side", "published"), [(5, 118, 6.79e6), (25, 200, 85.9e6)])
def test_full_width_network_has_published_shapes_and_parameter_count(band_count, block_side, published):
    network = networks.paper_cnn(band_count, width=1.0)
    assert network.input_shape == (None, block_side, block_side, 5)
    assert network.output_shape == (None, 100, 100, band_count)
    assert network.count_params() == pytest.approx(published, rel=0.01)
    assert len(network.get_layer("combine").input) == 5


@pytest.mark.parametrize(
    ("shifts", "shape"), [([1], (9, 8)), ([0, 2.5], (7, 12)), (range(3, 24, 3), (13, 21))]
)
def test_network_of_other_geometry_outputs_cube_shape(shifts, shape):
    instrument = Instrument.ideal(shape, shifts)
    blocks = instrument.blocks(np.ones((2, *instrument.frame_shape)))
    assert networks.paper_cnn(len(shifts), 0.01, shifts, shape)(blocks).shape == (2, *instrument.cube_shape)


@pytest.mark.parametrize("band_count", [3, 6])
def test_network_ignores_channels_first_setting(band_count):
    def predict_cube():
        keras.utils.set_random_seed(0)
        network = networks.paper_cnn(band_count, 0.01, shape=(9, 12))
        network.set_weights([weight + 0.01 for weight in network.get_weights()])
        return np.array(network(np.ones((1, *network.input_shape[1:]))))

    expected = predict_cube()
    keras.config.set_image_data_format("channels_first")
    try:
        np.testing.assert_array_equal(predict_cube(), expected)
        assert keras.config.image_data_format() == "channels_first"
    finally:
        keras.config.set_image_data_format("channels_last")


def test_axis_layers_equal_convolution_with_their_impulse_response():
    row = np.random.default_rng(0).normal(size=(1, 1, 100, 1)).astype(np.float32)
    impulses = np.eye(100, dtype=np.float32)[None, ..., None]
    step_layer = StepConv2D(1, (1, 7))
    long_layer = LongConv2D(1, (1, 2 * len(KERNEL_KNOTS)), padding="same")
    long_responses = np.array(long_layer(impulses))[0, ..., 0]
    kernels = {
        step_layer: np.array(step_layer(impulses))[0, 6, :7, 0],
        long_layer: np.append(long_responses[-1, :-1], long_responses[0]),
    }
    for layer, kernel in kernels.items():
        np.testing.assert_allclose(np.ravel(layer(row)), np.convolve(row.ravel(), kernel, "valid"), atol=1e-4)


def test_align_orders_recovers_point_spectrum_at_its_pixel():
    instrument = Instrument.ideal((5, 6), [1, 3, 4])
    cube = np.zeros(instrument.cube_shape)
    cube[2, 4] = 10, 40, 25
    aligned = np.array(AlignOrders([1, 3, 4])(instrument.blocks(instrument.forward(cube[None]))))
    gain = AlignOrders.DIFFERENCE_GAIN
    np.testing.assert_allclose(aligned[0, 2, 4], [-30 * gain, 15 * gain, 25] * 4)


@pytest.mark.parametrize(
    "instrument",
    [
        Instrument.ideal((100, 100), [2, 3, 5, 7, 9]),
        Instrument.ideal((100, 99), [1, 3, 5, 7, 9]),
        Instrument.ideal((100, 100), [1, 3, 5, 7, 9], orders=9),
        replace(FIVE_BAND_INSTRUMENT, blur=1),
        replace(FIVE_BAND_INSTRUMENT, efficiency=FIVE_BAND_INSTRUMENT.efficiency / 2),
        replace(FIVE_BAND_INSTRUMENT, landing=FIVE_BAND_INSTRUMENT.landing + np.array([0, 0, 0.5])),
    ],
)
def test_cnn_refuses_other_instrument(instrument):
    with pytest.raises(ValueError, match="is for 100×100 pixels in 5 bands with shifts 1, 3, 5, 7, 9"):
        CNNSolver(instrument)


def test_unusable_weights_raise_error_that_names_cause(tmp_path):
    contents = (PRETRAINED_DIRECTORY / "cnn5-colorchecker.keras").read_bytes()
    (tmp_path / "truncated.keras").write_bytes(contents[:2000])
    (tmp_path / "renamed.bin").write_bytes(contents)
    for weights, error, message in [
        ("missing", FileNotFoundError, "cnn25-both"),
        ("hybrid", ValueError, "for the method hybrid, not cnn"),
        (tmp_path / "truncated.keras", ValueError, "damaged"),
        (tmp_path / "renamed.bin", ValueError, "must end in .keras"),
    ]:
        with pytest.raises(error, match=message):
            CNNSolver(FIVE_BAND_INSTRUMENT, weights)


@pytest.mark.parametrize("scale", [1 / 255, 16, 257])
def test_cnn_rescales_frame_in_other_units_and_warns(chart, scale):
    frame = FIVE_BAND_INSTRUMENT.forward(chart)
    solver = CNNSolver(FIVE_BAND_INSTRUMENT)
    expected_mse = metrics.mse(solver.solve(Measurement(frame)).cube, chart)
    with pytest.warns(UserWarning, match="scale of 0 to 255"):
        cube = solver.solve(Measurement(frame * scale)).cube
    assert cube.dtype == np.float32
    assert metrics.mse(cube / scale, chart) < 1.5 * expected_mse


@pytest.mark.parametrize("band_count", [5, 25])
def test_invalid_pixels_barely_raise_cnn_error(band_count):
    instrument = Instrument.ideal((100, 100), get_paper_shifts(band_count))
    true_cube = scenes.colorchecker().crop(50, 110).select(band_count).data
    frame = instrument.forward(true_cube)
    invalid_mask = np.random.default_rng(0).random(frame.shape) < 0.01
    solver = CNNSolver(instrument)
    cube = solver.solve(Measurement(np.where(invalid_mask, np.nan, frame), invalid_mask)).cube
    clean_mse = metrics.mse(solver.solve(Measurement(frame)).cube, true_cube)
    assert metrics.mse(cube, true_cube) < 1.2 * clean_mse


def test_pretrained_weights_fit_size_limit():
    assert sum(path.stat().st_size for path in PRETRAINED_DIRECTORY.iterdir()) < 15e6


@pytest.mark.parametrize("name", ["cnn5-colorchecker", "cnn25-colorchecker", "cnn25-both"])
def test_pretrained_history_records_command_of_each_stage(name):
    history = networks.history(name)
    while history:
        assert history["finished"]
        assert history["command"].startswith(f"ctislib train --preset {name}")
        history = history.get("initial")


@pytest.mark.parametrize(
    ("band_count", "scene", "min_mse_ratio"),
    [(5, "colorchecker", 10), (25, "colorchecker", 20), (25, "carrots", 25)],
)
def test_default_weights_beat_em_under_paper_protocol(band_count, scene, min_mse_ratio):
    instrument = Instrument.ideal((100, 100), get_paper_shifts(band_count))
    samples = scenes.Samples([getattr(scenes, scene)()], instrument, sparse=500, split="test")
    frames, cubes = samples.batch(range(60))
    cnn_mse, em_mse = (metrics.mse(reconstruct(frames, instrument, name), cubes) for name in ("cnn", "em"))
    assert em_mse / cnn_mse > min_mse_ratio
