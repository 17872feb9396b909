"""Unconstrained coordinates for a model: what a method moves in, and how they map to the parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity import graph as g
from posterity.compiler.kernel import Kernel
from posterity.graph import Node
from posterity.graph.analysis.cost import cost
from posterity.model.model import Parameter


@dataclass(frozen=True)
class Space:
    """A position is the `leading` variables, which are few, and then the `trailing` ones, end to end."""

    leading: tuple[Node, ...]
    trailing: tuple[Node, ...]
    natural: Mapping[Node, Node]  # each parameter's node, as a function of the variables
    log_density: Node  # of the variables, so with every Jacobian

    @cached_property
    def gradient(self) -> list[Node]:
        return g.gradient(self.log_density, self.variables)

    @cached_property
    def gradient_work(self) -> float:
        """The cost of a leapfrog step with a diagonal metric."""
        return cost([self.log_density, *self.gradient]) + leapfrog_work(self.size)

    @cached_property
    def gradient_kernel(self) -> Kernel:
        """From a position to the log density there, and to its gradient."""
        return Kernel([self.variables], [[self.log_density], self.gradient])

    @property
    def variables(self) -> tuple[Node, ...]:
        return self.leading + self.trailing

    @property
    def size(self) -> int:
        return sum(variable.size for variable in self.variables)

    @property
    def leading_size(self) -> int:
        return sum(variable.size for variable in self.leading)

    def express(self, nodes: Sequence[Node]) -> list[Node]:
        """Functions of the parameters, as functions of the variables."""
        return g.substitute(nodes, self.natural)

    def unpack(self, position: np.ndarray) -> dict[Node, np.ndarray]:
        return unpack(self.variables, position)


def leapfrog_work(size: int) -> float:
    """What a step of Hamiltonian dynamics costs besides its gradient."""
    return 150 + 3.0 * size


def unpack(nodes: Sequence[Node], vector: np.ndarray) -> dict[Node, np.ndarray]:
    """The values of nodes that lie end to end in `vector`."""
    ends = np.cumsum([node.size for node in nodes], dtype=int)
    return {node: vector[end - node.size : end].reshape(node.shape) for node, end in zip(nodes, ends, strict=True)}


def pack(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0), *(np.ravel(array) for array in arrays)])


def constrained(parameters: Sequence[Parameter]) -> tuple[dict[Parameter, Node], dict[Node, Node], Node]:
    """For parameters in their order of declaration: a free variable for each, their values, and the log Jacobian."""
    free, log_jacobians = {}, []
    natural: dict[Node, Node] = {}
    for parameter in parameters:
        free[parameter] = g.variable(parameter.name, parameter.constraint.free_shape(parameter.node.shape))
        value, log_jacobian = g.substitute(parameter.constraint.constrain(free[parameter]), natural)
        natural[parameter.node] = value
        log_jacobians.append(log_jacobian)
    return free, natural, g.add_all(log_jacobians)


def free_values(
    parameters: Sequence[Parameter], preferred: Mapping[Parameter, np.ndarray], fallback: Mapping[Parameter, np.ndarray]
) -> dict[Parameter, np.ndarray]:
    """Free values that give the `preferred` natural ones where those are not NaN, and are `fallback` elsewhere."""
    free: dict[Parameter, np.ndarray] = {}
    natural: dict[Node, np.ndarray] = {}
    for parameter in parameters:
        constraint, free[parameter] = parameter.constraint, fallback[parameter]
        [value] = g.evaluate([constraint.constrain(g.constant(free[parameter]))[0]], natural)
        if parameter in preferred:
            value = np.where(np.isnan(preferred[parameter]), value, preferred[parameter])
            [free[parameter]] = g.evaluate([constraint.unconstrain(parameter.node)], {**natural, parameter.node: value})
        natural[parameter.node] = value
    return free
