"""Every setting, once. Each is one flag and one FLYRANK_* variable."""

import re
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from flyrank_protocol.errors import BadInput
from flyrank_protocol.roles import role_of
from flyrank_protocol.servers import DEFAULT_COLLECTION

VERSION = "0.1.0"
DEFAULT_MODEL = "google/siglip2-base-patch16-224"
RESNET = "microsoft/resnet-50"
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {"model": f"{RESNET}+aug+pca128", "trainer": "paper", "crops": 8, "negatives": "web"}
}


def _setting(default: Any, description: str, **option: Any) -> Any:
    return field(default=default, metadata={"help": description, **option})


def variable(name: str) -> str:
    return f"FLYRANK_{name.upper()}"


@dataclass(frozen=True)
class Settings:
    collection: Path = _setting(DEFAULT_COLLECTION, "The folder that holds the index.")
    model: str | None = _setting(
        None, f"A model's hub id or folder. A new collection uses {DEFAULT_MODEL}."
    )
    preset: Literal["paper"] | None = _setting(None, "The paper's model, trainer and examples.")
    device: str = _setting("auto", "auto, cpu, cuda, cuda:N, or cuda:N,M for several.")
    threads: int | None = _setting(None, "The most CPU cores to use, in all.", min=1)
    gpu_memory: float | None = _setting(None, "The most GPU memory to use in all, in GB.", min=0)
    host: str = _setting("127.0.0.1", "The address to listen on.")
    port: int = _setting(8750, "The port to listen on; 0 picks a free one.", min=0, max=65535)
    tcp_port: int = _setting(0, "The port for MessagePack; 0 picks a free one.", min=0, max=65535)
    trainer: Literal["anchored", "paper"] = _setting("anchored", "How examples are learnt.")
    crops: int = _setting(0, "Random crops to learn from, of each picture given.", min=0, max=32)
    negatives: str = _setting("collection", "The pool of negatives: collection, web or a folder.")
    pool_images: int = _setting(16_000, "How many --negatives web asks for.", min=1, max=16_000)
    provider: Literal["commons", "openverse", "searxng", "folder"] = _setting(
        "commons", "Where web examples come from."
    )
    provider_url: str | None = _setting(None, "The provider's address, or the folder of examples.")
    web_examples: int = _setting(50, "How many web images a query learns from.", min=1, max=500)
    web_cache_megabytes: float = _setting(
        512.0, "The most disk that cached web examples take.", min=0
    )
    contact: str | None = _setting(
        None, "Your e-mail address or URL, sent with web requests. Commons then allows more."
    )
    allow_host: list[str] | None = _setting(
        None, "A private host that images may be downloaded from. Repeat it for more."
    )
    fetchers: int = _setting(2, "How many fetcher processes run.", min=1, max=64)
    featurizers: int = _setting(1, "How many featurizer processes run.", min=1, max=64)
    shards: int = _setting(1, "How many rankers the rows are split among.", min=1, max=256)
    ray: str | None = _setting(
        None, "The HOST:PORT of a Ray cluster to work on.", metavar="ADDRESS"
    )
    idle_seconds: float = _setting(
        1800.0, "A live query that nobody uses closes after this.", min=1
    )
    sample_seconds: float = _setting(
        1.0, "The most time between the frames taken from a new video.", min=0.01, max=3600
    )
    decode_seconds: float = _setting(
        60.0, "A file that keeps its decoder from progress for this long is skipped.", min=1
    )
    rescan_seconds: float = _setting(
        900.0, "How often a server scans its folders, for mounts that send no events.", min=1
    )
    thumbnail_megabytes: float = _setting(1024.0, "The most disk that thumbnails take.", min=0)
    stuck_seconds: int = _setting(
        60, "A process that spends this long on one job is replaced.", min=3, max=86_400
    )
    log_format: Literal["text", "json"] = _setting("text", "Of the log's lines.")
    log_level: Literal["info", "warning", "error"] = _setting("info", "info logs every query.")
    bus: Path | None = _setting(None, "A private folder for the processes' sockets.")
    peer: list[str] | None = _setting(
        None, "NAME=HOST:PORT of a process, for a bus over TCP. Repeat it for each."
    )

    @classmethod
    def of(cls, given: dict[str, Any]) -> Settings:
        """From what a user gave, in a form that means the same in any folder and on any machine."""
        made = cls(**PRESETS.get(given.get("preset", ""), {}) | given)
        is_folder = made.negatives not in ("collection", "web")
        is_for_ray = made.ray and made.device.startswith("cuda")  # Ray hands the GPUs out
        return replace(
            made,
            collection=made.collection.expanduser().absolute(),
            negatives=str(Path(made.negatives).expanduser().absolute())
            if is_folder
            else made.negatives,
            device="auto" if is_for_ray else made.device,
        )

    @property
    def example_folder(self) -> Path:
        return Path(self.provider_url or "").expanduser().absolute()

    def check_provider(self) -> None:
        """For whoever starts a server."""
        url = self.provider_url or ""
        if self.provider == "folder":
            if not (url and self.example_folder.is_dir()):
                raise BadInput("--provider folder needs a folder that exists as --provider-url.")
        elif (url or self.provider == "searxng") and not url.startswith(("http://", "https://")):
            raise BadInput(
                f"--provider {self.provider} needs an http(s) address as --provider-url."
            )

    @property
    def user_agent(self) -> str:
        return f"flyrank/{VERSION} ({self.contact})" if self.contact else f"flyrank/{VERSION}"

    @property
    def workers(self) -> list[str]:
        """The names of the processes that a query needs, besides the gateway."""
        return [
            n for role in ("featurizer", "ranker", "trainer", "fetcher") for n in self.named(role)
        ]

    def named(self, role: str) -> list[str]:
        """All but fetchers have numbers only where there are several."""
        numbered = [f"{role}-{number}" for number in range(1, self.count_of(role) + 1)]
        return numbered if len(numbered) > 1 or role == "fetcher" else [role]

    def count_of(self, name: str) -> int:
        counts = {"fetcher": self.fetchers, "featurizer": self.featurizers, "ranker": self.shards}
        return counts.get(role_of(name), 1)

    def shown(self) -> dict[str, str]:
        """For anyone with the token, so without the provider's password."""
        url = self.provider_url and re.sub(r"(?<=://)[^/]*@", "", self.provider_url, count=1)
        return replace(self, provider_url=url).as_environment()

    def as_environment(self) -> dict[str, str]:
        values = {variable(each.name): getattr(self, each.name) for each in fields(self)}
        return {
            name: " ".join(value) if isinstance(value, list) else str(value)
            for name, value in values.items()
            if value is not None
        }
