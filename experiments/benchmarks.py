"""The experiments on the field's benchmarks: ESConv, and EmpatheticDialogues' published split.

Each run's settings are in its config file. They are sized for 16 hours of two CPU cores in all.
"""

from experiments.design import Design, Evaluation, Run, Table, model_of
from red_jax import labels

# Both generators are given the same predicted strategies, so only their own training differs.
_PREDICTED = {"predictor.trained": model_of("esconv_strategy")}
_PLAIN = {"model.communication_embedding": False, "loss.token_weights": "uniform"}
_RUNS = {
    "esconv_strategy": Run("configs/esconv_strategy.py:cpu", {}),
    "esconv_smollm": Run("configs/esconv_smollm.py:cpu", _PREDICTED),
    "esconv_smollm_plain": Run("configs/esconv_smollm.py:cpu", _PREDICTED | _PLAIN),
    "empathetic_smollm": Run("configs/empathetic_smollm.py:cpu", {}),
    "epitome_calibrated": Run("configs/epitome_calibrated.py:cpu", {}),
}

_WHOLE_SPLIT = "--size=0", "--exact=0"
_SAMPLE = "--size=500", "--exact=0"
_UNTUNED = "--model=HuggingFaceTB/SmolLM2-135M-Instruct"
_THEIR_TOKENS = "--tokenizer=esconv"
_STRATEGY = (
    "intent_accuracy", "intent_top2_accuracy", "intent_top3_accuracy", "intent_macro_f1",
    "intent_majority_accuracy",
)  # fmt: skip
_REPLIES = (
    "bleu_2", "bleu_4", "rouge_l", "perplexity", "perplexity_given_labels", "length", "distinct_2",
    "distinct_replies", "specificity", "empathy_total", "screened_for_reply",
)  # fmt: skip
_EPITOME = "epitome_macro_f1", *(
    f"{mechanism}_{metric}"
    for metric in ("macro_f1", "token_f1", "all_words_f1", "told_token_f1")
    for mechanism in labels.MECHANISMS
)  # fmt: skip

_PAIR = "esconv_smollm", "esconv_smollm_plain"

DESIGN = Design(
    _RUNS,
    {
        "esconv_strategy": [
            Table(
                "ESConv's strategies, against the supporters' own",
                Evaluation("esconv_strategy", ["esconv_strategy"], _WHOLE_SPLIT),
                _STRATEGY,
            )
        ],
        "esconv_replies": [
            Table(
                "Every ESConv reply, in the tokens of ESConv's code",
                Evaluation("esconv_replies", _PAIR[:1], (*_WHOLE_SPLIT, _THEIR_TOKENS)),
                _REPLIES,
            )
        ],
        "esconv_ablation": [
            Table(
                "500 ESConv replies, in the tokens of ESConv's code",
                Evaluation("esconv_ablation", _PAIR, (*_SAMPLE, _THEIR_TOKENS, _UNTUNED)),
                _REPLIES,
                difference=_PAIR,
            )
        ],
        "empathetic_replies": [
            Table(
                "500 replies on EmpatheticDialogues' published split, in words",
                Evaluation("empathetic_replies", ["empathetic_smollm"], (*_SAMPLE, _UNTUNED)),
                _REPLIES,
            )
        ],
        "epitome_rationales": [
            Table(
                "EPITOME from roberta-base, calibrated on validation",
                Evaluation("epitome_rationales", ["epitome_calibrated"], _WHOLE_SPLIT),
                _EPITOME,
            )
        ],
    },
)
