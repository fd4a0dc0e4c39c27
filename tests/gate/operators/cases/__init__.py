"""Valid models for every operator: at least one for each kernel, and one for each of its main type paths.

A case is a list of graphs, and its subject is the last operator of the first graph.
"""

from collections import Counter

from tests.gate.builder import Graph
from tests.gate.operators.cases import custom, elementwise, layers, movement, stateful


def valid_cases():
    """Fresh cases, by names such as "CONV_2D-2"."""
    cases, seen = {}, Counter()
    for family in (elementwise, layers, movement, stateful, custom):
        for case in family.cases():
            graphs = case if isinstance(case, list) else [Graph([case])]
            name = subject(graphs).name
            seen[name] += 1
            cases[f"{name}-{seen[name]}"] = graphs
    return cases


def subject(graphs):
    return graphs[0].ops[-1]
