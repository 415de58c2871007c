import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from colorfast.errors import UserError
from colorfast.models import ClassifierSettings, build_classifier
from colorfast.strategies import STRATEGIES
from support import TINY_MODEL, assert_answers_as_recorded, tiny_run, tiny_scenario


def stores(home):
    return sorted(home.glob("stores/frozen-features-*/features.bin"))


@pytest.mark.parametrize("features", ["imagenet", "offline"])
def test_features_are_the_networks_and_are_computed_once_for_all(world, tmp_path, own_home, features):
    shared = {"features": features, "feature_epochs": 2}
    runs = [
        tiny_run(world, tmp_path, strategy, seed=seed, **shared) for seed, strategy in enumerate(["hypernet", "er"])
    ]
    runs.append(tiny_run(world, tmp_path, "offline", evaluate_on="validation", lr=0.1, **shared))
    for run in runs:
        assert "object identity" in run.result["privileges"]
        assert ("oracle features" in run.result["privileges"]) == (features == "offline")
    assert "stored examples" not in runs[0].result["privileges"]

    assert_answers_as_recorded(runs[1], world)
    [store] = stores(own_home)
    model = build_classifier(TINY_MODEL, classes=25, settings=ClassifierSettings(weights="random")).eval()
    if features == "offline":
        offline = tiny_run(world, tmp_path, "offline", epochs=2, lr=5e-5, batch_size=10)
        model.load_state_dict(load_file(offline.folder / "weights.safetensors"))
    model.network.reset_classifier(0)
    examples = tiny_scenario(world).examples
    expected = model(examples.inputs(np.flatnonzero(examples.groups >= 0), "cpu"))
    torch.testing.assert_close(torch.from_numpy(np.fromfile(store, np.float32)).view_as(expected), expected)

    tiny_run(world, tmp_path, split_seed=1, **shared)
    assert len(stores(own_home)) == (2 if features == "offline" else 1), "an oracle belongs to its split"


def test_glove_starts_the_embeddings_is_counted_and_is_part_of_the_run(world, tmp_path):
    names = tiny_scenario(world).examples.group_names
    known = dict.fromkeys(names[-1].split())
    glove = tmp_path / "glove.txt"
    glove.write_text("".join(f"{word} {index} 2\n" for index, word in enumerate(known)))
    run = tiny_run(world, tmp_path, "hypernet", glove=glove)
    assert load_file(run.folder / "weights.safetensors")["embeddings.vectors"][-1].tolist() == [0.5, 2]
    found = [sum(word in known for word in name.split()) for name in names]
    assert list(run.result["glove_coverage"].values()) == [found.count(words) for words in (2, 1, 0)]

    glove.write_text(glove.read_text().replace(" 2", " 3"))
    assert tiny_run(world, tmp_path, "hypernet", glove=glove).folder != run.folder
    with pytest.raises(UserError, match="not a file"):
        tiny_run(world, tmp_path, "hypernet", glove="nowhere.txt")


@pytest.mark.parametrize("strategy", ["ncm", "slda"])
def test_closed_form_runs_share_stored_features_and_equal_those_that_do_not(world, tmp_path, own_home, strategy):
    start = tiny_run(world, tmp_path).folder
    runs = [tiny_run(world, tmp_path, strategy, seed=seed, weights=start, stage="last") for seed in (0, 1)]
    assert len(stores(own_home)) == 1
    assert_answers_as_recorded(runs[1], world)

    kind = type("Own", (STRATEGIES[strategy],), {"__module__": __name__})  # a user's class gets the images
    plain = tiny_run(world, tmp_path, kind, seed=1, weights=start, stage="last")
    np.testing.assert_allclose(runs[1].logits, plain.logits, atol=1e-3, rtol=1e-3)
    assert runs[1].result["cost"]["train_flops"] == plain.result["cost"]["train_flops"]

    tiny_run(world, tmp_path, strategy, weights=start, stage="layer2")
    tiny_run(world, tmp_path, strategy, weights=start, stage="last", image_size=24)
    tiny_run(world, tmp_path, strategy, weights=start, stage="last", augment="flip")
    assert len(stores(own_home)) == 3
