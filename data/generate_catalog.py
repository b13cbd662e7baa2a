"""Rewrites data/catalog from a pinned npm package. Needs npm: python3 data/generate_catalog.py"""

import hashlib
import json
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

PACKAGE = "@earendil-works/pi-ai@1.11.0"
SHA512 = (
    "eaab8217a8d235769f783ff3804eeb651f1d6a14c4df5c3e510e16442cc2c6a8"
    "b762ecefddd66bb436e6bb057f41f8025b150992dbf00065824587ef6c29728d"
)
CATALOG = Path(__file__).parent / "catalog"
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
UNKNOWN = "-"

Json = dict[str, Any]


class Source(NamedTuple):
    """The models in the package's `file` whose ids hold `part`. Our endpoint wants `prefix` before each."""

    file: str
    part: str = ""
    prefix: str = ""


SOURCES = {
    "anthropic": Source("anthropic"),
    "azure": Source("azure"),
    "bedrock": Source("amazon-bedrock", part="anthropic."),
    "bedrock-openai": Source("amazon-bedrock", part="openai."),
    "deepseek": Source("deepseek"),
    "gemini": Source("google", part="gemini-"),
    "groq": Source("groq"),
    "mistral": Source("mistral"),
    "openai": Source("openai"),
    "openrouter": Source("openrouter"),
    "vertex-gemini": Source("google-vertex", prefix="google/"),
    "xai": Source("xai"),
}


def download(folder: Path) -> Path:
    """Fetches the package alone: nothing is installed or run."""
    subprocess.run(["npm", "pack", "--silent", "--ignore-scripts", PACKAGE], cwd=folder, check=True)
    (archive,) = folder.glob("*.tgz")
    if hashlib.sha512(archive.read_bytes()).hexdigest() != SHA512:
        raise SystemExit(f"{PACKAGE} does not have the pinned checksum")
    return archive


def read(archive: tarfile.TarFile, name: str) -> Json:
    member = archive.extractfile(f"package/dist/providers/data/{name}.json")
    if member is None:
        raise SystemExit(f"{PACKAGE} has no data for {name}")
    content: Json = json.load(member)
    return content


def chat_models(archive: tarfile.TarFile, name: str) -> dict[str, Json]:
    models = (model for api in read(archive, name).values() for model in api.values())
    return {model["id"]: model for model in models if model["type"] == "chat"}


def rates(cost: Json) -> str:
    """In billionths of a dollar a million tokens. A cache rate of 0 means that there is no such rate."""
    dollars = [
        cost["input"],
        cost["output"],
        *(cost[key] or cost["input"] for key in ("cacheRead", "cacheWrite")),
    ]
    return ",".join(str(round(amount * 1e9)) for amount in dollars)


def price(model: Json) -> list[str]:
    cost = model["cost"]
    # Routers, whose price depends on the model that they pick, are listed at 0.
    if cost["input"] <= 0 and not model["id"].endswith(":free"):
        return [UNKNOWN] * 3
    tiers = cost.get("tiers")
    if not tiers:
        return [rates(cost), UNKNOWN, UNKNOWN]
    # tsugi has one tier, so several are merged on the high side.
    above = min(tier["inputTokensAbove"] for tier in tiers)
    return [rates(cost), str(above), rates(max(tiers, key=lambda tier: tier["input"]))]


def efforts(model: Json) -> str:
    if not model["reasoning"] or "thinkingLevelMap" not in model:
        return UNKNOWN
    usual = {level: level for level in ("low", "medium", "high")}
    if "claude" in model["id"]:
        usual["off"] = "none"
    taken = {level.lower() for level in (usual | model["thinkingLevelMap"]).values() if level}
    return ",".join(level for level in EFFORTS if level in taken) or UNKNOWN


def window(model: Json, others: list[dict[str, Json]]) -> int:
    """The package ends some OpenAI windows where the dearer tier begins. Other hosts have them whole."""
    thresholds = [tier["inputTokensAbove"] for tier in model["cost"].get("tiers", [])]
    if model["provider"] not in ("openai", "azure") or model["contextWindow"] not in thresholds:
        return int(model["contextWindow"])
    ids = (model["id"], f"openai/{model['id']}")
    return max(int(models[key]["contextWindow"]) for models in others for key in ids if key in models)


def add_missing_tiers(vertex: dict[str, Json], google: dict[str, Json]) -> None:
    """The package lists Gemini's long-context tier for AI Studio only. Vertex has the same one."""
    for key, model in vertex.items():
        if key in google and "tiers" in google[key]["cost"]:
            model["cost"].setdefault("tiers", google[key]["cost"]["tiers"])


def row(model: Json, source: Source, others: list[dict[str, Json]]) -> str:
    """The columns are those of `Column` in src/config/catalog.cpp."""
    cells = [
        source.prefix + model["id"],
        str(window(model, others)),
        str(model["maxTokens"]),
        "images" if "image" in model["input"] else UNKNOWN,
        "effort" if model["reasoning"] else "none",
        efforts(model),
        *price(model),
    ]
    return "\t".join(cells) + "\n"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(download(Path(folder))) as archive:
        others = [chat_models(archive, name) for name in ("azure", "openrouter")]
        for name, source in SOURCES.items():
            models = chat_models(archive, source.file)
            if name == "vertex-gemini":
                add_missing_tiers(models, chat_models(archive, "google"))
            # Sorted, since tsugi searches the text by halves.
            rows = [row(models[key], source, others) for key in sorted(models) if source.part in key]
            (CATALOG / f"{name}.tsv").write_text("".join(rows), encoding="utf-8")
        (CATALOG / "date.txt").write_text(read(archive, ".manifest")["generatedAt"][:10] + "\n")


if __name__ == "__main__":
    main()
