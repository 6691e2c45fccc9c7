"""Time the 25-channel CNN's forward pass, as the paper does, on the device that Keras uses."""

from collections.abc import Iterator
from functools import partial

import ctislib

from .timing import format_duration, time_interleaved


def generate_forward_pass_rows() -> Iterator[tuple[str, ...]]:
    """Generate each network's time for one frame, including the copies to and from the device."""
    networks = {
        "`cnn25-both`": ctislib.networks.load("cnn25-both"),
        "the paper's size, untrained": ctislib.networks.paper_cnn(bands=25),
    }
    instrument = ctislib.networks.PRESETS["cnn25-both"].build_instrument()
    frames, _ = ctislib.scenes.Samples([ctislib.scenes.colorchecker()], instrument, sparse=1).batch([0])
    blocks = instrument.blocks(frames)

    yield "Network", "Parameters", "Forward pass"
    for name, network in networks.items():
        [seconds] = time_interleaved(partial(network.predict_on_batch, blocks))
        yield name, f"{network.count_params() / 1e6:.1f} M", format_duration(seconds)
