"""Five branches for many bands, whose shifts exceed the receptive field of a stack of small kernels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import layers

from .layers import ZEROTH_ORDER, AlignOrders, apply_conv, apply_residual_block


def build_pyramid_branches(blocks: Any, shifts: np.ndarray, scale_filter_count: Callable[[int], int]) -> list:
    """Build a feature pyramid over the aligned orders, with one branch at each of its five resolutions.

    A branch predicts chromaticity, which varies slowly. Its cube is that, upsampled, times the zeroth order.

    Args:
        blocks: Tensor of shape (batch, rows + 2·max_shift, columns + 2·max_shift, 5).
        shifts: Each band's shift, in pixels.
        scale_filter_count: Maps a layer's filter count at width 1 to its count in this network.

    Returns:
        Five tensors of shape (batch, rows, columns, bands), from the coarsest branch to the finest.
    """
    margin = math.ceil(shifts.max())
    panchromatic = blocks[:, margin:-margin, margin:-margin, ZEROTH_ORDER : ZEROTH_ORDER + 1]
    aligned_orders = AlignOrders(shifts.tolist())(blocks)
    encoder_features = _build_encoder(aligned_orders, panchromatic, scale_filter_count)
    branches = []
    for name, features in _build_decoder(encoder_features, scale_filter_count).items():
        # Before training, the branches sum to the panchromatic image in every band.
        bias_initializer = "ones" if name == "whole" else "zeros"
        chromaticity = apply_conv(
            features, len(shifts), 1, kernel_initializer="zeros", bias_initializer=bias_initializer
        )
        upsampled = _upsample_like(chromaticity, panchromatic)
        branches.append(layers.Multiply(name=name)([upsampled, panchromatic]))
    return branches


def _build_encoder(aligned_orders: Any, panchromatic: Any, scale: Callable[[int], int]) -> tuple:
    """Return feature maps at full, 1/2, 1/4 and 1/8 resolution, and a 1×1 map of global features."""
    # The panchromatic image's edges show where a difference between crops belongs to this pixel.
    gate = apply_conv(panchromatic, scale(256), 5, bias_initializer="ones")
    gated_orders = apply_conv(aligned_orders, scale(256), 1) * gate
    full = layers.ReLU()(gated_orders + apply_conv(panchromatic, scale(256), 3))
    half = apply_conv(full, scale(384), 2, strides=2, activation="relu")
    quarter = apply_residual_block(apply_conv(half, scale(512), 2, strides=2))
    eighth = apply_residual_block(apply_residual_block(apply_conv(quarter, scale(1024), 2, strides=2)))

    global_features = apply_conv(eighth, scale(1024), 1, activation="relu")
    global_features = layers.GlobalAveragePooling2D(keepdims=True)(global_features)
    for filter_count in (3584, 2048):
        global_features = apply_conv(global_features, scale(filter_count), 1, activation="relu")
    return full, half, quarter, eighth, global_features


def _build_decoder(encoder_features: tuple, scale: Callable[[int], int]) -> dict[str, Any]:
    """Fuse each level of the encoder with the next coarser one, and return the results by branch name."""
    full, half, quarter, eighth, global_features = encoder_features
    eighth = apply_residual_block(_fuse_features(eighth, global_features))
    quarter = apply_residual_block(_fuse_features(_fuse_features(quarter, eighth), global_features))
    half = apply_conv(layers.ReLU()(_fuse_features(half, quarter)), scale(256), 3, activation="relu")
    full = layers.ReLU()(_fuse_features(apply_conv(full, scale(256), 1), half))
    return {"whole": global_features, "eighth": eighth, "quarter": quarter, "half": half, "full": full}


def _fuse_features(fine: Any, coarse: Any) -> Any:
    return fine + _upsample_like(apply_conv(coarse, fine.shape[-1], 1), fine)


def _upsample_like(coarse: Any, reference: Any) -> Any:
    """Resize bilinearly to the size of `reference`. A 1×1 map is left to broadcasting."""
    size = reference.shape[1:3]
    return coarse if coarse.shape[1:3] in ((1, 1), size) else layers.Resizing(*size)(coarse)
