"""This module finds the outputs that an entry of decoders.yaml describes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from preproc_gen.models.recognition.decoder import Roles
from preproc_gen.spec.network import Port


@dataclass(frozen=True)
class OutputPattern:
    """Describes one output of a family. The top of decoders.yaml explains the fields."""

    columns: Sequence[str]
    shape: Sequence[int | str] = ()
    type: str = ""
    name: str | None = None

    def has_rank_and_type_of(self, port: Port) -> bool:
        """Return whether the output would match, if the lengths of its axes are ignored."""
        if self.name:
            # An export from TensorFlow 1 adds ":0" to every name.
            return port.name.partition(":")[0] == self.name
        return len(port.shape) == len(self.shape) and port.dtype.startswith(self.type)

    def matches(self, port: Port, allow_dynamic: bool = True) -> bool:
        """Return whether the output matches. By default, a dynamic axis matches any length."""
        if not self.has_rank_and_type_of(port):
            return False
        for expected, length in zip(self.shape, port.shape, strict=False):
            is_letter = isinstance(expected, str)
            if is_letter or (allow_dynamic and length == -1):
                continue
            if length != expected:
                return False
        return True


def match_outputs(patterns: Mapping[str, OutputPattern], outputs: Sequence[Port]) -> Roles | None:
    """Return one output for each pattern, or None if one is missing or the choice is unclear."""
    roles, remaining = {}, list(outputs)
    for role, pattern in patterns.items():
        exact_matches = [port for port in remaining if pattern.matches(port, allow_dynamic=False)]
        matches = exact_matches or [port for port in remaining if pattern.matches(port)]
        if not matches:
            return None
        roles[role] = matches[0]
        remaining.remove(matches[0])
    # If an output that is left over matches too, the choice above was arbitrary.
    if any(pattern.matches(port) for pattern in patterns.values() for port in remaining):
        return None
    return roles
