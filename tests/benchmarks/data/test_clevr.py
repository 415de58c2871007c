import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from torchvision import transforms

import colorfast
from colorfast.benchmarks.data.clevr import feature_store
from colorfast.benchmarks.data.clevr import reader as clevr
from colorfast.benchmarks.data.clevr import world as clevr_world
from colorfast.benchmarks.data.clevr.programs import ANSWERS, PAIRS, Scene, SceneObject, Step, execute
from colorfast.benchmarks.data.clevr.question_store import open_questions
from colorfast.benchmarks.data.source import Source
from colorfast.errors import UserError
from support import records, relative_error, rewrite, tiny_mac_scenario, with_trained_norms

QUESTIONS = "questions/CLEVR_valB_questions.json"


def fingerprint(data):
    return colorfast.data_info(data, progress=False)["cogent"]["data"]["fingerprint"]


def store_of(folder, split):
    with Source([folder]) as source:
        return open_questions(source, split, progress=False)


def test_the_store_holds_the_files_questions(solids):
    store = store_of(solids, "valB")
    for row, record in enumerate(records(solids, "valB")):
        words = [store.vocabulary[word - 1] for word in store.words[row] if word]
        assert words == record["question"].lower().rstrip("?").split()
        assert (store.images[store.image[row]], ANSWERS[store.answer[row]]) == (
            record["image_filename"],
            record["answer"],
        )
    assert len(store) == 250


def as_the_generator_writes(record):
    answer = {"yes": True, "no": False}.get(record["answer"], record["answer"])
    program = [{"type": step.pop("function"), "_output": [0]} | step for step in record["program"]]
    return record | {"answer": int(answer) if str(answer).isdigit() else answer, "program": program}


@pytest.mark.parametrize(
    "change",
    [
        lambda all_records: list(map(as_the_generator_writes, all_records)),
        lambda all_records: all_records[::-1],
        lambda all_records: [r | {"question": r["question"].upper().replace(" ", "  ")[:-1]} for r in all_records],
        lambda all_records: [r | {"answer": r["answer"].replace("gray", "grey").title()} for r in all_records],
    ],
    ids=["generator", "reversed", "sloppy text", "sloppy answers"],
)
def test_other_forms_of_a_question_file_give_the_clean_result(solids, cogent_copy, change):
    rewrite(cogent_copy, "valB", change)
    assert fingerprint(cogent_copy) == fingerprint(solids / "cogent")


def test_a_zip_and_a_byte_order_mark_give_the_clean_result(solids, cogent_copy, tmp_path):
    (cogent_copy / QUESTIONS).write_bytes(b"\xef\xbb\xbf" + (cogent_copy / QUESTIONS).read_bytes())
    assert fingerprint(shutil.make_archive(tmp_path / "packed", "zip", cogent_copy)) == fingerprint(solids / "cogent")


def first_record(**fields):
    return lambda folder: rewrite(folder, "valB", lambda found: [found[0] | fields, *found[1:]])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (first_record(answer=None), "question 0 has no answer"),
        (first_record(answer=11), "has the answer 11"),
        (first_record(question="?"), "has 0 words"),
        (first_record(question="why " * 201), "has 201 words"),
        (first_record(question=7), "entry 0"),
        (first_record(program=[{"function": "scene", "inputs": [], "value_inputs": []}]), "ends in 'scene'"),
        (first_record(image_filename="CLEVR_trainA_000000.png"), "test image could be trained on"),
        (lambda folder: rewrite(folder, "valB", lambda found: []), "holds no questions"),
        (lambda folder: (folder / QUESTIONS).write_text('{"questions": [{"ima'), "must be whole"),
        (lambda folder: (folder / QUESTIONS).unlink(), r"no CLEVR_valB_questions\.json"),
        (lambda folder: (folder / "images/valB/CLEVR_valB_000003.png").unlink(), "such as CLEVR_valB_000003"),
        (lambda folder: (folder / "images/valB/CLEVR_valB_000003.png").write_text("x"), "Cannot decode .*000003"),
    ],
)
def test_bad_data_is_named(cogent_copy, damage, message):
    damage(cogent_copy)
    with pytest.raises(UserError, match=message):
        tiny_mac_scenario(cogent_copy)


def test_a_program_touches_what_it_singles_out_counts_or_finds():
    objects = [
        ("small", "red", "metal", "cube"),
        ("large", "red", "metal", "sphere"),
        ("large", "blue", "rubber", "cube"),
    ]
    scene = Scene([SceneObject(*item) for item in objects], {"left": [[], [0], [0, 1]]})
    blue = [Step([], [], "scene"), Step([0], ["blue"], "filter_color"), Step([1], [], "unique")]
    cubes_to_its_left = [Step([2], ["left"], "relate"), Step([3], ["cube"], "filter_shape"), Step([4], [], "count")]
    assert execute(blue + cubes_to_its_left, scene) == ("1", 0b101)
    assert scene.pairs(0b101) == 1 << PAIRS.index(("cube", "red")) | 1 << PAIRS.index(("cube", "blue"))
    assert execute([blue[0], Step([0], ["red"], "filter_color"), blue[2], Step([2], [], "query_size")], scene) is None


def test_a_scene_that_gives_another_answer_is_not_trusted(cogent_copy):
    rewrite(cogent_copy, "valB", lambda found: [found[0] | {"answer": "10"}, *found[1:]])
    assert (store_of(cogent_copy, "valB").pairs == clevr.UNKNOWN_PAIRS).nonzero()[0].tolist() == [0]


@pytest.mark.parametrize("split", ["train", "val", "trainA", "valA", "valB"])
def test_programs_give_the_official_generators_answers(real_samples, split):
    store = store_of(real_samples, split)
    assert len(store) == len(records(real_samples, split)) and (store.pairs != clevr.UNKNOWN_PAIRS).all()


def test_released_question_files_are_read_or_refused(real_samples):
    sizes = {}
    for path in (real_samples / "clevr-extra").iterdir():
        if "test" in path.name:
            with pytest.raises(UserError, match="released without answers"):
                colorfast.data_info(path)
        else:
            sizes[path] = colorfast.data_info(path)[str(path)]["sizes"]["questions"]
    assert sizes and sizes == {path: len(json.loads(path.read_bytes())["questions"]) for path in sizes}


def test_features_are_torchvisions_layer3_of_the_resized_image(cogent_copy, tmp_path):
    network = with_trained_norms(torchvision.models.resnet18()).eval()
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    path = cogent_copy / "images/valA/CLEVR_valA_000002.png"
    Image.open(path).resize((120, 80)).convert("RGBA").save(path)  # as CLEVR's are
    scenario = tiny_mac_scenario(
        cogent_copy, backbone="resnet18", weights=tmp_path / "weights.pth", image_size=48, standardise=False
    )
    x, _ = scenario.examples[scenario.test_sets["a"][25]]

    normalise = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    image = normalise(transforms.ToTensor()(transforms.Resize((48, 48))(Image.open(path).convert("RGB"))))
    expected = torch.nn.Sequential(*list(network.children())[:7])(image[None])
    assert x.features.shape == (1, 256, 3, 3) and relative_error(x.features, expected) < 5e-4


def test_features_are_extracted_once_and_never_reused_stale(cogent_copy, own_home, monkeypatch):
    decoded, decode = [], feature_store.decode_image
    monkeypatch.setattr(feature_store, "decode_image", lambda data, name: decoded.append(name) or decode(data, name))

    def splits_decoded(data, **settings):
        decoded.clear()
        tiny_mac_scenario(data, **settings)
        return {Path(name).parent.name for name in decoded}

    assert splits_decoded(cogent_copy) == {"trainA", "valA", "valB"}
    moved = shutil.copytree(cogent_copy, cogent_copy.with_name("moved"), copy_function=shutil.copy)
    assert splits_decoded(cogent_copy) == splits_decoded(moved, split_seed=1) == set()
    Image.new("RGB", (9, 9)).save(moved / "images/valA/CLEVR_valA_000001.png")
    assert splits_decoded(moved) == {"valA"}
    assert len(splits_decoded(moved, image_size=48)) == 3


def test_the_world_keeps_the_official_palettes_and_has_every_type_of_question(solids):
    def colours(split, shape):
        scenes = records(solids, split, "scenes")
        return {item["color"] for scene in scenes for item in scene["objects"] if item["shape"] == shape}

    assert colours("trainA", "cube") == colours("valB", "cylinder") == {"gray", "blue", "brown", "yellow"}
    assert colours("trainA", "cylinder") == colours("valB", "cube") == {"red", "green", "purple", "cyan"}
    assert len(colours("trainA", "sphere")) == 8 and len(colours("train", "cube")) > 4
    assert set(store_of(solids, "trainA").kind) == set(range(5))
    steps = [step for record in records(solids, "trainA") for step in record["program"]]
    assert {s["value_inputs"][0] for s in steps if s["function"] == "relate"} == {"left", "right", "front", "behind"}


def test_the_worlds_pictures_show_its_scenes(solids):
    for scene in records(solids, "trainA", "scenes"):
        pixels = np.asarray(Image.open(solids / "cogent/images/trainA" / scene["image_filename"])).astype(int)
        for index, item in enumerate(scene["objects"]):
            x, y, _ = item["pixel_coords"]
            left = [j for j, other in enumerate(scene["objects"]) if other["pixel_coords"][0] < x]
            assert scene["relationships"]["left"][index] == left
            if item["color"] in ("red", "green", "blue"):
                patch = pixels[y - 2 : y + 3, x - 2 : x + 3].mean(axis=(0, 1))
                assert patch.argmax() == ("red", "green", "blue").index(item["color"])


def test_the_world_is_the_same_every_time(solids, tmp_path):
    clevr_world.write_world("cogent", tmp_path, {"trainA": 30, "valA": 8, "valB": 25}, progress=False)
    assert fingerprint(tmp_path) == fingerprint(solids / "cogent")
