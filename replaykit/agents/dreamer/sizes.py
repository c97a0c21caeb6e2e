"""The sizes of DreamerV3's networks."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from replaykit.core.settings import Depth, Settings, Width
from replaykit.errors import make_unknown_name_error


class Size(Settings):
    """The layer sizes of the world model, the actor and the critic."""

    recurrent: Width = 512
    """Units of the deterministic state h."""
    variables: Width = 32
    classes: Annotated[Width, Field(ge=2)] = 32
    """The stochastic state z is `variables` one-hot vectors of `classes` each."""
    width: Width = 512
    layers: Depth = 2
    depth: Width = 32
    """Channels of the first convolution."""
    bins: Annotated[Width, Field(ge=3)] = 255
    """Outputs of the reward and value heads."""

    @property
    def stochastic_size(self) -> int:
        """The length of z."""
        return self.variables * self.classes

    @property
    def state_size(self) -> int:
        """The length of the model state [h, z]."""
        return self.recurrent + self.stochastic_size


SIZES = {
    "tiny": Size(recurrent=64, variables=8, classes=8, width=64, layers=1, depth=4, bins=63),
    "XS": Size(recurrent=256, width=256, layers=1, depth=24),
    "S": Size(),
    "M": Size(recurrent=1024, width=640, layers=3, depth=48),
    "L": Size(recurrent=2048, width=768, layers=4, depth=64),
    "XL": Size(recurrent=4096, width=1024, layers=5, depth=96),
}
"""XS to XL are those of Hafner et al. (2023). `tiny` is added for training on a CPU."""


def _resolve_size_name(size: Any) -> Any:
    if not isinstance(size, str):
        return size
    for name, preset in SIZES.items():
        if name.lower() == size.lower():
            return preset
    raise make_unknown_name_error("size", size, SIZES)


type NamedSize = Annotated[Size, BeforeValidator(_resolve_size_name)]
