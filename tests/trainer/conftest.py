import pytest


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """Gives the folder of a family's small random model, which no test may change."""
    from small_models import save_model

    root = tmp_path_factory.mktemp("models")

    def folder_of(family):
        if not (root / family).exists():
            save_model(family, root / family)
        return root / family

    return folder_of


@pytest.fixture(scope="session")
def fine_tuning(tmp_path_factory, small_model):
    """Gives the options of a short run on prompts and completions."""
    from small_models import save_examples

    data = save_examples(tmp_path_factory.mktemp("data") / "examples.jsonl")
    run = {"data": data, "sequence_length": 80, "batch_size": 3, "learning_rate": 2e-3}
    return lambda family, **options: {"model": small_model(family), **run, **options}
