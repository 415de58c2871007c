"""The scenario API, and the built-in scenarios that use it."""

# Each is imported on first use, because `data info` and `data prepare` live here too and do without torch.
SCENARIOS = {
    "gqa-nonstationary": f"{__name__}.gqa.scenarios:GqaNonstationary",
    "gqa-stationary": f"{__name__}.gqa.scenarios:GqaStationary",
    "attributes": f"{__name__}.labelled.scenarios:Attributes",
    "classes": f"{__name__}.labelled.scenarios:Classes",
    "cogent": f"{__name__}.clevr.scenarios:Cogent",
    "clevr": f"{__name__}.clevr.scenarios:Clevr",
    "clevr-to-cogent": f"{__name__}.clevr.scenarios:ClevrToCogent",
    "split-mnist": f"{__name__}.classic.scenarios:SplitMnist",
    "permuted-mnist": f"{__name__}.classic.scenarios:PermutedMnist",
    "rotated-mnist": f"{__name__}.classic.scenarios:RotatedMnist",
    "split-cifar10": f"{__name__}.classic.scenarios:SplitCifar10",
    "split-cifar100": f"{__name__}.classic.scenarios:SplitCifar100",
}
