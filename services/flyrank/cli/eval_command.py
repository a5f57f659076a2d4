"""The options of `flyrank eval`."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from flyrank.cli.options import FINDING
from flyrank.cli.parsing import command
from flyrank.core.runtime.extras import needs_extra
from flyrank.core.runtime.flags import Argument, Option
from flyrank.core.runtime.settings import Settings

Names = list[str] | None
Study = Literal["table", "live", "learning", "hashing"]


class Wanted(NamedTuple):
    studies: Annotated[list[Study] | None, Option("--study", help="By default, all.")] = None
    models: Annotated[
        Names, Option("--model", help="One to compare. By default, the paper's and flyrank's.")
    ] = None
    codes: Annotated[Names, Option(help="A kind to compare, as in `flyrank recode`.")] = None
    bits: Annotated[int, Option(min=0, help="Of learnt codes.")] = 0
    circulant: Annotated[bool, Option("--circulant", help="As in `flyrank recode`.")] = False
    classes: Annotated[Names, Option("--class", help="Only this class.")] = None
    distractors: Annotated[
        Path | None, Option(metavar="FOLDER", help="Unlabelled pictures, for scenario 2.")
    ] = None
    web: Annotated[bool, Option("--web", help="The provider's examples, for scenario 3.")] = False
    k: Annotated[int, Option("-k", min=1, max=1000, help="The rank for the precision.")] = 100


@command(
    "device", "threads", "gpu_memory", "trainer", "crops", "web_examples", *FINDING, name="eval"
)
def evaluate(
    settings: Settings,
    data: Annotated[
        Path, Argument("DATA", help="A VOC folder, a folder for each class, or an .npz.")
    ],
    output: Annotated[Path, Argument("OUTPUT", help="For results, features and labels.")],
    wanted: Wanted,
) -> None:
    """Run the paper's and the slides' experiments, and write tables, JSON and plots."""
    with needs_extra("paper", "`flyrank eval`"):
        from flyrank.cli.evaluating import Evaluation

    Evaluation(settings, data, output.expanduser().absolute(), wanted).run()
