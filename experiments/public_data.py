"""The experiments with small models, on our splits of EmpatheticDialogues, and with the labellers.

Each run has a fixed budget, so that all of them fit into half a day of two CPU cores.
"""

from experiments.design import Design, Evaluation, Run, Table, model_of
from red_jax import labels

_SEEDS = (0, 1, 2)

# Its labellers are trained once and then cached.
_DIALOGUES = {"data.source": "empathetic_dialogues", "data.split_by": "id"}
_PREDICTOR = _DIALOGUES | {
    # With no head for the level, the embedding is the only difference between the two arms.
    "model.communication_in_decoder": False,
    "model.dropout": 0.1,
    "train.epochs": 2,
    "train.validation_examples": 0,
}
_CONTINUED = _DIALOGUES | {
    "model.init_from": model_of("epimeed"),
    "train.learning_rate": 5e-4,
    "train.epochs": 1,
}

_ARMS = {
    arm: [f"predictor_{arm}_seed{seed}" for seed in _SEEDS] for arm in ("with", "without")
}  # fmt: skip
_GENERATORS = "emoprepend", "meed", "epimeed"
_LOSSES = {
    "floor0_end0": {"loss.floor": 0, "loss.end_weight": 0},
    "floor0_end1": {"loss.floor": 0, "loss.end_weight": 1},
    "floor1_end1": {"loss.floor": 1, "loss.end_weight": 1},
}

_RUNS = {
    **{
        name: Run(
            "configs/intent.py:small",
            _PREDICTOR | {"model.communication_embedding": arm == "with", "train.seed": seed},
        )
        for arm, names in _ARMS.items()
        for name, seed in zip(names, _SEEDS, strict=True)
    },
    **{name: Run(f"configs/{name}.py:small", _DIALOGUES) for name in _GENERATORS},
    **{
        name: Run("configs/epimeed_plus.py:small", _CONTINUED | loss)
        for name, loss in _LOSSES.items()
    },
    "emobert_roberta": Run(
        "configs/emobert.py:paper",
        {"data.source": "empathetic_intents", "train.epochs": 2, "train.learning_rate": 3e-5}
        | {"train.checkpoint_every": 100},
    ),
    "epitome_roberta": Run(
        "configs/epitome.py:paper",
        {"data.source": "epitome", "model.shared_response_encoder": True}
        | {"train.batch_size": 16, "train.checkpoint_every": 100},
    ),
    "bart": Run(
        "configs/epimeed_plus_bart.py:small",
        _DIALOGUES | {"train.max_steps": 320, "train.schedule_steps": 320},
    ),
}

_WHOLE_SPLIT = "--size=0", "--nogenerate", "--exact=0"
_SAMPLE = "--size=500", "--exact=0"
_EMOBERT = "emobert_accuracy", "emobert_macro_f1"
_EPITOME = "epitome_macro_f1", *(
    f"{mechanism}_{metric}"
    for metric in ("macro_f1", "token_f1", "detected_words_f1", "told_token_f1", "all_words_f1")
    for mechanism in labels.MECHANISMS
)  # fmt: skip
_INTENT = "intent_accuracy", "intent_weighted_f1", "intent_macro_f1", "intent_majority_accuracy"
_PERPLEXITY = "bits_per_byte", "perplexity", "perplexity_given_labels"
_REPLIES = (
    "length", "empathy_total", "repeats_a_sentence", "distinct_1", "distinct_2", "distinct_replies",
    "screened_for_reply",
)  # fmt: skip


def _generators(name: str, *runs: str) -> list[Table]:
    likelihood = Evaluation(f"{name}_perplexity", runs, _WHOLE_SPLIT)
    return [
        Table("Every test reply", likelihood, _PERPLEXITY),
        Table(
            "Replies to 500 test prompts", Evaluation(f"{name}_replies", runs, _SAMPLE), _REPLIES
        ),
    ]


def _roberta(kind: str, metrics: tuple[str, ...]) -> list[Table]:
    name = f"{kind}_roberta"
    return [Table("From roberta-base", Evaluation(name, [name], _WHOLE_SPLIT), metrics)]


_PREDICTORS = Evaluation("predictors", [*_ARMS["with"], *_ARMS["without"]], _WHOLE_SPLIT)

DESIGN = Design(
    _RUNS,
    {
        "predictors": [
            Table("The predictor, by communication embedding", _PREDICTORS, _INTENT, _ARMS),
            Table(
                "The labellers that those runs share",
                _PREDICTORS,
                [*_EMOBERT, *_EPITOME],
                {"cpu and small size": _ARMS["with"][:1]},
            ),
        ],
        "generators": _generators("generators", *_GENERATORS),
        "rationale_loss": _generators("rationale_loss", "epimeed", *_LOSSES)[1:],
        "emobert_roberta": _roberta("emobert", _EMOBERT),
        "epitome_roberta": _roberta("epitome", _EPITOME),
        "bart": _generators("bart", "bart"),
    },
)
