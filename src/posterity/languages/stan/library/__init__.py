"""Stan's built-in functions, operators and distributions. Importing a module adds its own to the table."""

from posterity.languages.stan.library import (
    containers,
    distributions,
    hidden_markov,
    matrices,
    scalars,
    state_space,
    transforms,
)
from posterity.languages.stan.library.table import FUNCTIONS, find
