import json

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import colorfast
from colorfast.benchmarks.data.catalog import find_data
from colorfast.errors import UserError
from support import records, rewrite, tiny_mac_scenario, tiny_scenario

CPU = torch.device("cpu")


def question_file(path, questions):
    path.write_text(json.dumps({"questions": questions}))
    return path


def test_a_question_file_is_a_further_test_set_and_changes_nothing_else(solids, tmp_path):
    questions = records(solids, "valA")[10:30]
    questions[-1] = questions[-1] | {"question": "what zebra " * 40}
    path = question_file(tmp_path / "B (before).json", questions)
    plain, scenario = tiny_mac_scenario(solids / "cogent"), tiny_mac_scenario([solids / "cogent", path])

    assert list(scenario.test_sets) == ["a", "b", "extra-b-before"]
    assert scenario.data["extra_test_sets"] == ["extra-b-before"]
    rows, same_in_a = scenario.test_sets["extra-b-before"], plain.test_sets["a"][10:30]
    assert np.array_equal(scenario.examples.labels[rows], plain.examples.labels[same_in_a])
    assert np.array_equal(scenario.examples.facets["pairs"][0][rows], plain.examples.facets["pairs"][0][same_in_a])
    extra, original = scenario.examples.inputs(rows[:-1], CPU), plain.examples.inputs(same_in_a[:-1], CPU)
    assert torch.equal(extra.features, original.features) and torch.equal(extra.words, original.words)

    assert scenario.first_phase.fingerprint == plain.first_phase.fingerprint
    assert np.array_equal(scenario.first_phase.rows, plain.first_phase.rows)
    assert (scenario.input_sizes, scenario.examples.bytes_each) == (plain.input_sizes, plain.examples.bytes_each)
    every_row = np.arange(len(plain.examples))
    assert np.array_equal(*(item.blind_baselines["question only"](every_row) for item in (plain, scenario)))
    assert scenario.data["fingerprint"] != plain.data["fingerprint"]
    assert find_data(scenario.data["paths"], ["cogent"]).extra_test_sets == {"extra-b-before": path}


def test_its_images_need_not_be_in_the_scenarios_splits(solids, tmp_path):
    path = question_file(tmp_path / "humans.json", records(solids, "val"))
    clevr = tiny_mac_scenario(solids, "clevr", standardise=False)
    scenario = tiny_mac_scenario([solids, path], standardise=False)
    extra = scenario.examples.inputs(scenario.test_sets["extra-humans"], CPU)
    assert torch.equal(extra.features, clevr.examples.inputs(clevr.test_sets["clevr"], CPU).features)


def test_it_is_empty_while_validating(solids, tmp_path):
    path = question_file(tmp_path / "closure.json", records(solids, "valA"))
    assert not len(tiny_mac_scenario([solids, path], evaluate_on="validation").test_sets["extra-closure"])


@pytest.mark.parametrize(
    ("split", "fields", "message"),
    [
        ("trainA", {}, "in the training split, trainA"),
        ("valA", {"image_filename": "CLEVR_trainA_000001.jpg"}, "in the training split, trainA"),
        ("valB", {}, "50 of the 250 questions .* that the second phase trains on"),
        ("valA", {"image_filename": "elsewhere.png"}, r"more\.json asks about are not in .*elsewhere\.png"),
        ("valA", {"answer": None}, "has no answer"),
    ],
)
def test_questions_that_cannot_be_tested_are_refused(solids, tmp_path, split, fields, message):
    path = question_file(tmp_path / "more.json", [record | fields for record in records(solids, split)])
    with pytest.raises(UserError, match=message):
        tiny_mac_scenario([solids, path])


def test_a_question_file_is_never_ignored(world, solids, tmp_path):
    path = question_file(tmp_path / "more.json", records(solids, "valA"))
    with pytest.raises(UserError, match=r"more\.json is no part of GQA"):
        tiny_scenario([world, path])
    with pytest.raises(UserError, match="cannot become a default"):
        colorfast.prepare_data([solids, path], progress=False)
    with pytest.raises(UserError, match="both be the test set extra-more"):
        tiny_mac_scenario([solids, path, question_file(tmp_path / "More.json", [])])
    assert list(colorfast.data_info([solids, path], progress=False)) == ["clevr", "cogent", str(path)]
    assert find_data(["builtin", path], ["cogent"]).extra_test_sets == {"extra-more": path}


def test_joined_question_files_get_distinct_ids(cogent_copy):
    rewrite(cogent_copy, "valA", lambda found: found + [record | {"answer": "10"} for record in found])
    scenario = tiny_mac_scenario(cogent_copy)
    rows = scenario.test_sets["a"]
    assert len(set(scenario.examples.ids(rows))) == 160
    assert scenario.examples.ids(rows[[1, 0]]) == ["CLEVR_valA_000000.png/0-2", "CLEVR_valA_000000.png/0"]


def test_a_scene_is_seen_as_its_exif_tag_turns_it(solids, cogent_copy):
    path, exif = cogent_copy / "images/valA/CLEVR_valA_000000.png", Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.open(path).rotate(180).save(path, exif=exif)
    turned, clean = (tiny_mac_scenario(data) for data in (cogent_copy, solids))
    row = clean.test_sets["a"][0]
    assert torch.equal(turned.examples[row][0].features, clean.examples[row][0].features)
