"""`flyrank eval`."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from flyrank import gathering
from flyrank.cli.eval_command import Study, Wanted
from flyrank.cli.serving import private_server
from flyrank.cli.terminal import warn
from flyrank.core.collection.choice import PUBLISHED, Choice, Kind
from flyrank.core.models import source
from flyrank.core.runtime.settings import DEFAULT_MODEL, PRESETS, Settings
from flyrank.evaluation import datasets, hashing, learning, live, scenarios
from flyrank.evaluation.features import Cache
from flyrank.evaluation.labelling import LazyLabels
from flyrank.evaluation.methods import EXACT, THE_PAPERS, Method
from flyrank.evaluation.report import Findings
from flyrank_protocol.errors import BadInput, Unavailable

_STORED = "the stored vectors"


class Evaluation:
    def __init__(self, settings: Settings, data: Path, output: Path, wanted: Wanted) -> None:
        self._settings, self._output, self._wanted = settings, output, wanted
        self._data = datasets.load(data, wanted.classes or ())
        self._choices = [_choice(kind, wanted) for kind in wanted.codes or ()]
        self._models = [*dict.fromkeys(wanted.models or [_STORED] * bool(self._data.stored))]
        if self._data.stored and (wanted.models or wanted.web or wanted.distractors):
            raise BadInput("--model, --web and --distractors need pictures, not stored vectors.")
        for model in wanted.models or ():
            source.describe(model)  # refused now, and not after the others' hours of work
        if wanted.distractors and not wanted.distractors.is_dir():
            raise BadInput(f"The folder {wanted.distractors} does not exist.")
        self._claim_output()
        self._extras = self._gather()
        features, more = output / "features", self._extras.folders()
        self._cache = Cache(settings, features, self._data, more, _index)

    def run(self) -> None:
        studies: dict[Study, Callable[[], Findings | str]] = {
            "table": self._table,
            "live": self._live,
            "learning": self._learning,
            "hashing": self._hashing,
        }
        for study in dict.fromkeys(self._wanted.studies or studies):
            if isinstance(findings := studies[study](), Findings):
                findings.write(self._output, study)
                shown = findings.tables[: 1 if study == "table" else None]
                print(Findings(findings.about, shown, {}, findings.notes).markdown(), flush=True)
            elif self._wanted.studies:
                raise BadInput(f"--study {study} {findings}.")
            else:
                warn(f"The study `{study}` is left out: it {findings}.")
        warn(f"The tables, JSON and plots are in {self._output}.")

    def _table(self) -> Findings:
        methods = THE_PAPERS
        if self._models or self._choices:
            models, choices = self._models or [DEFAULT_MODEL], self._choices or [EXACT]
            methods = [Method(model, choice) for model in models for choice in choices]
        labels = LazyLabels(self._output)
        findings = scenarios.study(self._cache, methods, self._extras, labels, self._wanted.k)
        if labels.waiting:
            labels.ask(self._settings, self._model_for_labelling, _index)
            counts = ", ".join(f"{count:,} of {name}" for name, count in labels.waiting.items())
            findings.notes.append(
                f"Some labels are missing ({counts}), and count as wrong meanwhile. Run "
                f"`flyrank serve --collection {shlex.quote(str(labels.collection))}`, open each "
                "concept, tick or cross all that it shows, and then run this command again."
            )
        return findings

    def _live(self) -> Findings | str:
        if self._data.stored:
            return "needs pictures"
        preset: dict[str, Any] = PRESETS["paper"]
        usual = {name: getattr(Settings(), name) for name in preset}
        usual["model"] = DEFAULT_MODEL
        systems = {model: replace(self._settings, model=model) for model in self._models} or {
            "--preset paper": replace(self._settings, **preset),
            "the defaults": replace(self._settings, **usual),
        }
        return live.study(self._cache, systems, self._extras, private_server, self._wanted.k)

    def _learning(self) -> Findings | str:
        models = self._with_text()
        return learning.study([*map(self._cache.of, models)]) if models else "needs a text model"

    def _hashing(self) -> Findings | str:
        features = self._cache.of([*self._models, DEFAULT_MODEL][0])
        learnt = [c for c in self._choices if c.is_binary and not c.method.bits]
        try:
            return hashing.study(features, learnt or hashing.THE_SLIDES, self._wanted.k)
        except BadInput as error:
            return f"cannot run ({str(error).rstrip('.')})"

    def _model_for_labelling(self) -> str:
        """A bare network, which needs no fitting to the few pictures."""
        network = source.describe([*self._with_text(), DEFAULT_MODEL][0]).network
        assert network
        return network.id

    def _with_text(self) -> list[str]:
        models = self._models or [DEFAULT_MODEL]
        return [each for each in models if each == _STORED or source.describe(each).text_length]

    def _claim_output(self) -> None:
        output = self._output
        if not (output / "features").is_dir() and output.exists() and any(output.iterdir()):
            raise BadInput(f"{output} holds other things: give a new or empty folder.")
        for folder in filter(None, [self._data.root, self._wanted.distractors]):
            if output.resolve().is_relative_to(folder.resolve()):
                raise BadInput(f"{output} lies among the pictures: give a folder elsewhere.")
        (output / "features").mkdir(parents=True, exist_ok=True)

    def _gather(self) -> scenarios.Extras:
        settings, distractors = self._settings, self._wanted.distractors
        pool = (
            settings.negatives if settings.negatives != "collection" else "web" * self._wanted.web
        )
        home = self._output / "web" / gathering.source_name(settings)
        names = [self._data.classes[each] for each in self._data.reported] * self._wanted.web
        web = {name: home / f"{settings.web_examples}-{gathering.slug(name)}" for name in names}
        if web and (faults := gathering.gather(settings, {web[name]: name for name in names})):
            name, fault = next(iter(faults.items()))
            raise Unavailable(f"The provider gave no examples of {name!r} ({fault}).")
        downloads = home / f"pool-{settings.pool_images}"
        folder = (
            gathering.negatives(replace(settings, negatives=pool), downloads, top_up=True)
            if pool
            else None
        )
        return scenarios.Extras(distractors, web, folder)


def _choice(kind: str, wanted: Wanted) -> Choice:
    if kind not in (kinds := [each for each in get_args(Kind) if each not in ("cells2", "ivfpq")]):
        raise BadInput(
            f"--codes takes {', '.join(kinds)}; cells2 gives exact scores, "
            "and ivfpq leaves most rows unranked."
        )
    if not (method := PUBLISHED.get(kind)):
        return EXACT
    bits = wanted.bits * bool(method.module and not method.bits)
    return Choice(kind, bits, wanted.circulant and method.has_svms)


def _index(settings: Settings, folders: Sequence[Path]) -> None:
    """In a process of its own, since torch and faiss cannot share this one."""
    own = replace(settings, negatives="collection").as_environment()
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("FLYRANK_")
    }
    command = [sys.executable, "-P", "-m", "flyrank", "index", "--", *map(str, folders)]
    if code := subprocess.run(
        command, env=environment | own, stdout=sys.stderr, check=False
    ).returncode:
        sys.exit(code if code > 0 else f"flyrank: Indexing was ended by signal {-code}.")
