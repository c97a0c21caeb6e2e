"""Converting stored images to a network's input."""

import numpy as np

from replaykit.kernels.jit import njit


@njit(cache=True)
def interleave_channels(
    channel_marker: tuple[int, ...], planes: np.ndarray, pixels: np.ndarray
) -> None:
    """uint8 `planes` [images, channels, area] to `pixels` [images, area · channels] in [0, 1].

    `channel_marker` has one item a channel. Its length is known when compiling, so this vectorizes.
    """
    channel_count = len(channel_marker)
    for image in range(len(planes)):
        for pixel in range(planes.shape[2]):
            for channel in range(channel_count):
                value = np.float32(planes[image, channel, pixel]) / np.float32(255)
                pixels[image, pixel * channel_count + channel] = value
