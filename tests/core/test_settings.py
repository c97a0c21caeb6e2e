import pytest

from replaykit.core.settings import BatchSize, Depth, Settings, StepCount, Widths
from replaykit.errors import UsageError


class Sizes(Settings):
    steps: StepCount = 1
    batch_size: BatchSize = 1
    layers: Depth = 1
    hidden: Widths = ()


@pytest.mark.parametrize(
    ("name", "largest_valid", "invalid", "message"),
    [
        ("steps", 10**12, 10**23, "exceeds the limit of 1,000,000,000,000"),
        ("batch_size", 10**6, 10**6 + 1, "exceeds the limit of 1,000,000"),
        ("layers", 2_000, 2_001, "exceeds the limit of 2,000"),
        ("hidden", (100_000,), (8, 100_001), "100,001 exceeds the limit of 100,000"),
        ("hidden", (1,) * 2_000, (1,) * 2_001, "2,001 layers exceed"),
        ("hidden", (100_000, 40_000), (100_000, 40_001), "4,000,100,000 parameters exceed"),
    ],
    ids=["steps", "batch_size", "layers", "width", "depth", "parameters"],
)
def test_limit_error_names_the_setting(name, largest_valid, invalid, message):
    assert getattr(Sizes(**{name: largest_valid}), name) == largest_valid
    with pytest.raises(UsageError, match=f"^{name}=.*{message}") as error:
        Sizes(**{name: invalid})
    assert len(str(error.value)) < 300
