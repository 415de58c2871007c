import pytest

from support import tiny_scenario


@pytest.fixture(scope="package")
def scenario(world):
    return tiny_scenario(world, image_size=16)
