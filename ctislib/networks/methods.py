"""The reconstruction method that runs the paper's network."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock

import keras
import numpy as np

from .._validation import format_shape
from ..files.weights import resolve_weights_path
from ..optics.instrument import Instrument
from ..solvers.base import Estimate, Measurement, Solver
from ..solvers.guided import GuidedSolver
from .paper import MAX_UNPADDED_BAND_COUNT, PEAK_ACTIVATION
from .pretrained import load

# Where a frame's brightest panchromatic pixel may lie, as fractions of the training scenes' peak.
TRAINED_BRIGHTNESS_RANGE = (0.05, 1.25)
# The fractions to which a frame outside that range is rescaled, in search of the lowest residual.
CANDIDATE_BRIGHTNESSES = np.geomspace(0.1, 1, 16)
MAX_LISTED_SHIFT_COUNT = 5

_PREDICTION_LOCK = Lock()  # Solvers share cached models, and Keras models are not thread-safe.


@dataclass(eq=False)
class CNNSolver(Solver):
    """The paper's network. It is accurate only on scenes like those that it was trained on.

    The network is not scale-equivariant. A frame far brighter or dimmer than its training frames is rescaled
    by the factor that gives the lowest residual, with a warning, and the cube is scaled back. Masked and
    saturated pixels are first predicted by the guided solver, which takes several times the network's time.

    Args:
        weights: A file from `train`, or the name of pretrained weights. By default, "cnn5-colorchecker" for
            5 bands and "cnn25-both" for 25. Both expect cubes from 0 to 255.

    Raises:
        FileNotFoundError: If `weights` does not exist.
        ValueError: If the weights are damaged, are not a CNN's, or are for another instrument.
    """

    weights: str | Path | None = None

    def __post_init__(self) -> None:
        has_few_bands = self.instrument.bands <= MAX_UNPADDED_BAND_COUNT
        weights = self.weights or ("cnn5-colorchecker" if has_few_bands else "cnn25-both")
        path = resolve_weights_path(weights).resolve()
        self._network = _load_cached_network(path, path.stat().st_mtime_ns)
        if self._network.name != "cnn":
            raise ValueError(f"{weights} holds a network for the method {self._network.name}, not cnn")
        training_instrument = self._network.get_layer("geometry").instrument
        if not _has_same_optics(training_instrument, self.instrument):
            raise ValueError(
                f"the network {weights} is for {_describe_instrument(training_instrument)}, "
                f"not {_describe_instrument(self.instrument)}: "
                "use the guided method, or train a network for your instrument"
            )
        self._training_peak = PEAK_ACTIVATION * self._network.get_layer("combine").scale

    def solve(self, measurement: Measurement, previous: Estimate | None = None) -> Estimate:
        """Estimate the cube. `previous` is ignored."""
        frame = self._inpaint_frame(measurement).clip(0)
        blocks = self.instrument.blocks(frame)
        zeroth = self.instrument.zeroth
        panchromatic_peak = float(blocks[..., zeroth].max() / self.instrument.efficiency[zeroth].sum())
        brightness = panchromatic_peak / self._training_peak
        min_brightness, max_brightness = TRAINED_BRIGHTNESS_RANGE
        if brightness == 0 or min_brightness <= brightness <= max_brightness:
            return Estimate(self._predict_cube(blocks), "cnn")

        cubes = {gain: self._predict_cube(blocks, gain) for gain in CANDIDATE_BRIGHTNESSES / brightness}
        gain = min(cubes, key=lambda gain: self.instrument.residual(frame, cubes[gain]))
        warnings.warn(
            f"the network expects cubes on a scale of 0 to {self._training_peak:.4g}, but this frame's mean "
            f"over the bands peaks at {panchromatic_peak:.4g}: it was multiplied by an estimated {gain:.3g} "
            "for the network, and the cube scaled back",
            stacklevel=2,
        )
        return Estimate(cubes[gain], "cnn")

    def _inpaint_frame(self, measurement: Measurement) -> np.ndarray:
        """Replace invalid and saturated pixels by the guided solver's, because the network takes no mask.

        The network amplifies differences between pixels, so EM's coarser prediction would multiply its MSE.
        """
        masks = [mask for mask in (measurement.invalid_mask, measurement.saturation_mask) if mask is not None]
        if not masks:
            return measurement.frame
        predicted_frame = self.instrument.forward(GuidedSolver(self.instrument).solve(measurement).cube)
        return np.where(np.any(masks, axis=0), predicted_frame, measurement.frame)

    def _predict_cube(self, blocks: np.ndarray, gain: float = 1) -> np.ndarray:
        with _PREDICTION_LOCK:
            (cube,) = self._network.predict_on_batch(blocks[None] * float(gain))
        return cube.clip(0) / float(gain)


@lru_cache(4)
def _load_cached_network(path: Path, _mtime_ns: int) -> keras.Model:
    return load(path)


def _has_same_optics(first: Instrument, second: Instrument) -> bool:
    names = "field_shape", "frame_shape", "landing", "efficiency", "blur"
    return second.is_ideal and all(np.array_equal(getattr(first, n), getattr(second, n)) for n in names)


def _describe_instrument(instrument: Instrument) -> str:
    if instrument.shifts is None:
        return "a calibrated instrument"
    efficiency = "unit" if (instrument.efficiency == 1).all() else "non-unit"
    shifts = [f"{shift:g}" for shift in instrument.shifts]
    if len(shifts) > MAX_LISTED_SHIFT_COUNT:
        shifts = [*shifts[:3], "…", shifts[-1]]
    return (
        f"{format_shape(instrument.field_shape)} pixels in {instrument.bands} bands "
        f"with shifts {', '.join(shifts)}, "
        f"{instrument.orders} orders of {efficiency} efficiency and a blur of {instrument.blur:g}"
    )
