"""What the parties tell each other before training, and whether it fits."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from ctrlab.federated.config import Role
from ctrlab.federated.errors import ConfigError
from ctrlab.federated.frames import Checked, Text


class Terms(Checked):
    """Names and settings only."""

    protocol: Literal[1]
    role: Role
    settings: dict[Text, bool | int]
    tensors: list[Text]  # those that the follower sends, or that the leader takes
    gradients: list[tuple[Text, Text]]  # those that the leader returns, or that the follower uses
    ids: NonNegativeInt = 0  # how many the party has, for aligning rows
    places: dict[Text, Text] = Field(default={}, exclude=True)  # file and line for messages, which are not sent

    def place(self, what: str) -> str:
        return self.places.get(what, f"the {self.role}'s configuration")


def check_fit(first: Terms, second: Terms) -> None:
    if first.role == second.role:
        raise ConfigError(f"{first.place('role')}: both parties are the {first.role}; one of each role is needed")
    leader, follower = (first, second) if first.role == "leader" else (second, first)
    for name in leader.settings | follower.settings:
        if leader.settings.get(name) != follower.settings.get(name):
            raise ConfigError(
                f"the parties must agree on {name}: it is {leader.settings.get(name)} in {leader.place(name)}, "
                f"and {follower.settings.get(name)} in {follower.place(name)}"
            )
    for tensor in leader.tensors:
        if tensor not in follower.tensors:
            sent = ", ".join(follower.tensors) or "nothing"
            raise ConfigError(f"{leader.place(tensor)}: the follower has no remote output {tensor}; it sends {sent}")
    for tensor in follower.tensors:
        if tensor not in leader.tensors:
            raise ConfigError(f"{follower.place(tensor)}: the leader has no remote input {tensor}")
    for name, of in follower.gradients:
        if (name, of) not in leader.gradients:
            cause = f"none of the leader's grad_scalers has the output {of!r} and the input {name!r}"
            raise ConfigError(f"{follower.place(f'{name}/{of}')}: {cause}")
