"""A store or a world is never reused once the code or a library that made it has changed."""

import pytest
import timm

from colorfast import code_digest
from colorfast.benchmarks.data import catalog
from colorfast.benchmarks.data.clevr import feature_store
from colorfast.benchmarks.data.gqa import crop_store
from support import box, tiny_mac_scenario, write_gqa


def edit(module, line=b"EDITED = 1"):
    def apply(monkeypatch):
        name = f"colorfast.{module}"
        monkeypatch.setitem(code_digest._imported_source, name, code_digest._imported_source[name] + b"\n" + line)

    return apply


def upgrade(modules, name):
    return lambda monkeypatch: [monkeypatch.setattr(module, name, "999.0") for module in modules]


@pytest.mark.parametrize(
    ("change", "rebuilt"),
    [
        (edit("benchmarks.data.images", b"# a comment"), set()),
        (edit("benchmarks.data.gqa.reader"), {"gqa"}),
        (edit("benchmarks.data.clevr.programs"), {"questions"}),
        (edit("benchmarks.data.images"), {"gqa", "images", "features"}),
        (edit("models.classifier"), {"features"}),
        (upgrade([timm], "__version__"), {"features"}),
        (upgrade([crop_store, feature_store], "DECODER"), {"gqa", "features"}),
    ],
)
def test_stores_follow_their_code(solids, tmp_path, own_home, monkeypatch, change, rebuilt):
    gqa = write_gqa(tmp_path / "gqa", {"1": [box("car", "red")]})

    def stores():
        tiny_mac_scenario(solids / "cogent")
        with catalog.find_data(gqa, ["gqa"]).source() as source:
            crop_store.open_store(source, progress=False)
        return {path.name for path in own_home.glob("stores/*/")}

    before = stores()
    change(monkeypatch)
    assert {name.partition("-")[0] for name in stores() - before} == rebuilt


def test_a_world_follows_its_code(own_home, monkeypatch):
    monkeypatch.setattr(catalog.gqa_world, "write_world", lambda folder: None)
    data = catalog.find_data("builtin", ["gqa"])
    before = data.source().paths
    assert data.source().paths == before
    edit("benchmarks.data.gqa.shapes")(monkeypatch)
    assert data.source().paths != before
