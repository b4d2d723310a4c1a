import pytest
from samples import ASTRONAUT

import rayshift


@pytest.fixture(scope="session")
def astronaut_subject(tmp_path_factory):
    """Path of a subject file that was fitted with the default configuration."""
    return rayshift.invert(ASTRONAUT, tmp_path_factory.mktemp("subject") / "subject.safetensors")
