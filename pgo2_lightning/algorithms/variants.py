"""Which form of Algorithm 1 a log calls for."""

from pgo2_lightning.algorithms.base import Setup
from pgo2_lightning.algorithms.dueling import DuelingPGO2
from pgo2_lightning.algorithms.dueling_images import ImagePGO2
from pgo2_lightning.algorithms.pgo2 import PGO2
from pgo2_lightning.algorithms.recipe import Recipe
from pgo2_lightning.networks.encoders import is_image


def make_pgo2(setup: Setup) -> PGO2:
    recipe = Recipe.choose(setup.log, setup.units.space, setup.algo)
    if recipe.backup != "in_sample" or not setup.model.dueling:
        return PGO2(setup, recipe)
    return (ImagePGO2 if is_image(setup.units.state_shape) else DuelingPGO2)(setup, recipe)
