import numpy as np
import pytest

from phytoset.counting.phytocount.augmentation import LOOKALIKE_ROLE, TARGET_ROLE
from phytoset.scenes.compose import generate_scene
from phytoset.scenes.context import Role

SIDE = 140


@pytest.mark.parametrize("seed", range(8))
def test_scene_depends_only_on_arguments(seed):
    scene, repeated = (generate_scene(seed, SIDE) for _ in range(2))
    assert np.array_equal(scene.pixels, repeated.pixels)
    assert ((scene.boxes >= 0) & (scene.boxes <= SIDE)).all()
    assert set(generate_scene(seed, SIDE, variant=1, is_empty=True).roles) <= {Role.DISTRACTOR}


def test_pretraining_reads_the_roles_that_scenes_store():
    assert (TARGET_ROLE, LOOKALIKE_ROLE) == (Role.TARGET, Role.LOOKALIKE)
