from tests.gate.builder import build
from tinyship_gate.profile import DEFAULT, Profile
from tinyship_gate.static import check

LITERT = Profile(name="linux", runtime="litert")


def model(case):
    """The bytes of one operator, or of a list of operators or graphs."""
    return build(*case) if isinstance(case, list) else build(case)


def codes(case, profile=DEFAULT, severity="error"):
    return {finding.code for finding in check(model(case), profile).findings if finding.severity == severity}
