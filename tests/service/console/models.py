from tests.gate.builder import build, op, tensor


def tiny(name="x", operator="RELU"):
    """One operator, whose input has this name."""
    return build(op(operator, [tensor([1, 4], name=name)], [tensor([1, 4], name="y")]))
