"""How a load test steps up. Each field is also an option of the command."""

from typing import Annotated, NamedTuple

from flyrank.core.runtime.flags import Option


class Plan(NamedTuple):
    rate: Annotated[float, Option(min=0.1, max=1e6, help="Requests a second, at first.")] = 10
    growth: Annotated[float, Option(min=1, max=10, help="The rate's factor at each step.")] = 1.5
    steps: Annotated[int, Option(min=1, max=200, help="The most steps.")] = 18
    seconds: Annotated[float, Option(min=0.1, max=3600, help="Of each step.")] = 5
    timeout: Annotated[float, Option(min=0.1, max=600, help="A later answer has failed.")] = 20
