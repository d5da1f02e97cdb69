"""Every config key, with its type and range. A config is checked once and becomes these records.

A key's default here is what a config stored before that key existed means. `red_jax.defaults` has
the defaults for new runs.
"""

import math
import pathlib
import tomllib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from red_jax import errors, labels, records
from red_jax.corpora import starter
from red_jax.system import text_files

Size = Literal["paper", "cpu", "small", "tiny"]
Precision = Literal["auto", "float32", "bfloat16"]
InferencePrecision = Literal[Precision, "int8"]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Length = Annotated[int, Field(ge=8, le=4096)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


def _function_name(name: str) -> str:
    place, _, function = name.rpartition(":")
    if name and not (place and function.isidentifier() and name.isprintable()):
        raise ValueError(f"name a function as FILE.py:NAME or MODULE:NAME, not {name!r}")
    return name


FunctionName = Annotated[str, pydantic.AfterValidator(_function_name)]

SENTENCEPIECE = "sentencepiece"
PUBLIC_SETS = {"emobert": "empathetic_intents", "epitome": "epitome"}  # The labellers' own data.


class Settings(pydantic.BaseModel):
    """A frozen, hashable record that refuses unknown keys."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


SettingsT = TypeVar("SettingsT", bound=Settings)


def parse(kind: type[SettingsT], values: Mapping[str, Any], prefix: str = "") -> SettingsT:
    """Returns the checked record, or raises one message that names the first bad key."""
    try:
        return kind.model_validate(values)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key = (prefix + ".".join(map(str, problem["loc"]))).rstrip(".")
        if problem["type"] == "value_error":
            raise errors.UserError(f"{key}: {problem['ctx']['error']}.") from None
        if problem["type"] == "extra_forbidden":
            raise errors.UserError(f"{key} is not a setting.") from None
        if problem["type"] == "missing":
            raise errors.UserError(f"{key} is missing.") from None
        reason = problem["msg"].replace("Input", "it", 1)
        raise errors.UserError(f"{key} cannot be {problem['input']!r}: {reason}.") from None


def read(kind: type[SettingsT], path: pathlib.Path) -> SettingsT:
    """Returns the checked record in a TOML file."""
    try:
        with text_files.open_text(path) as file:
            values = tomllib.loads(file.read())
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise errors.UserError(f"{path} cannot be read as TOML: {error}.") from None
    with errors.located(str(path)):
        return parse(kind, values)


class Columns(Settings):
    """The headings of a table's columns. An empty one is found by its usual names."""

    dialogue: str = ""
    turn: str = ""
    role: str = ""
    text: str = ""
    label: str = ""
    prompt: str = ""
    response: str = ""
    split: str = ""
    listener: str = ""  # Not a heading: the authors who give support, separated by "|".


class Source(Settings):
    source: str = "starter"
    columns: Columns = Columns()
    split_by: records.SplitBy = "id"

    def reading(self) -> dict[str, Any]:
        """Returns the keywords of `sources.read` and `sources.fingerprint`."""
        return self.model_dump(include=set(Source.model_fields))


class Data(Source):
    relabel: bool = False
    context_length: Length | None = 100  # `None` suits the model and the corpus.
    response_length: Length | None = 100
    long_responses: Literal["cut", "drop"] = "cut"
    keep_both_ends: bool = False
    situation: bool = False
    # If not 0, a pretrained decoder learns a dialogue's responses in passes of so many tokens.
    pass_length: Annotated[int, Field(ge=0, le=8192)] = 0
    system_prompt: str = ""


class Vocabulary(Settings):
    name: str = "FacebookAI/roberta-base"
    size: Annotated[int, Field(ge=300)] = 8000  # An upper bound, for SentencePiece only.


# Keys of `Train` that change no weight by more than rounding.
NEUTRAL_KEYS = ("checkpoint_every", "log_every", "microbatch_rows", "remat", "scan_layers")


class Train(Settings):
    """How one task is optimised. `None` takes the value in `recipes`."""

    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    epochs: PositiveInt | None = None
    warmup: Fraction | None = None
    final_rate: Annotated[float, Field(ge=0, le=1)] | None = None
    keep: Literal["best", "last"] | None = None
    patience: NonNegativeInt | None = None
    validate_every: PositiveInt | None = None
    validation_examples: NonNegativeInt | None = None
    checkpoint_every: PositiveInt | None = None
    swap_words: Fraction | None = None
    encoder_rate: NonNegativeFloat | None = None
    max_steps: PositiveInt | None = None
    schedule_steps: PositiveInt | None = None
    beta1: Fraction = 0.9
    beta2: Fraction = 0.98
    epsilon: PositiveFloat = 1e-6
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: NonNegativeFloat = 1.0
    microbatch_rows: PositiveInt | None = None
    remat: bool | None = None
    scan_layers: bool | None = None
    log_every: PositiveInt = 10
    seed: Seed = 0


class Network(Settings):
    """A Transformer's shape. A checkpoint named by `init_from` brings its own."""

    init_from: str = ""
    layers: PositiveInt = 4
    heads: PositiveInt = 6
    width: PositiveInt = 300
    hidden: PositiveInt = 1200
    dropout: Fraction | None = None  # `None` takes the value in `recipes`.
    lora_rank: NonNegativeInt = 0

    @pydantic.model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self


class LabellerModel(Network):
    max_length: Length = 100


class EpitomeModel(LabellerModel):
    max_length: Length = 64
    shared_response_encoder: bool = False
    cross_encoder: bool = False
    calibrate: bool = False


class DialogueModel(Network):
    tied_output: bool = False
    embeddings_from: str = ""
    label_prefix: Annotated[int, Field(ge=0, le=len(labels.LABELS))] = 0
    label_embedding: bool = False
    communication_embedding: bool = False
    communication_per_token: bool = False
    communication_in_decoder: bool = True
    dialogue_state: bool = False  # For the predictor alone.


class ResponseLoss(Settings):
    token_weights: Literal["uniform", "rationale"] = "uniform"
    floor: NonNegativeFloat = 0.0
    end_weight: NonNegativeFloat = 1.0
    sum_levels: bool = False
    label_smoothing: Fraction = 0.0
    weights_function: FunctionName = ""
    function: FunctionName = ""
    dpo_beta: NonNegativeFloat = 0.0  # Above 0, it trains on pairs of replies.
    chosen_weight: NonNegativeFloat = 0.0  # Then, of the usual loss on the chosen one.

    @pydantic.model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        if self.dpo_beta and (self.function or self.label_smoothing):
            raise ValueError("dpo_beta cannot be combined with function or label_smoothing")
        if self.chosen_weight and not self.dpo_beta:
            raise ValueError("chosen_weight would do nothing without dpo_beta")
        if self.function and self.label_smoothing:
            raise ValueError(
                "label_smoothing changes the cross-entropy, which function replaces. Smooth the "
                "labels within your function"
            )
        return self


class EpitomeLoss(Settings):
    level_weight: NonNegativeFloat = 1.0
    rationale_weight: NonNegativeFloat = 0.5


class Decoding(Settings):
    method: Literal["beam", "sample"] = "beam"
    beam_size: Annotated[int, Field(ge=1, le=1024)] = 32
    length_penalty: NonNegativeFloat = 1.0
    stop: Literal["likely", "certain"] = "likely"
    no_repeat_ngram: NonNegativeInt = 4
    min_length: PositiveInt = 1
    max_length: PositiveInt | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.9
    temperature: PositiveFloat = 1.0
    seed: Seed = 0
    candidates: Annotated[int, Field(ge=1, le=1024)] = 1
    rerank: bool = False
    relevance: NonNegativeFloat = 0.7
    encoder: str = ""  # Measures that relevance. By default, EPITOME's frozen encoder does.

    @property
    def width(self) -> int:
        """The number of responses that are decoded side by side for one prompt."""
        return self.beam_size if self.method == "beam" else self.candidates


class EmoBert(Settings):
    data: Source = Source()
    tokenizer: Vocabulary = Vocabulary()
    model: LabellerModel = LabellerModel()
    train: Train = Train()


class Epitome(Settings):
    data: Source = Source()
    tokenizer: Vocabulary = Vocabulary()
    model: EpitomeModel = EpitomeModel()
    loss: EpitomeLoss = EpitomeLoss()
    train: Train = Train(seed=12)


class EmoBertStage(EmoBert):
    trained: str = ""
    data: Source = Source(source="auto")


class EpitomeStage(Epitome):
    trained: str = ""
    data: Source = Source(source="auto")


SHAPE_KEYS = ("layers", "heads", "width", "hidden")


class PredictorStage(Settings):
    enabled: bool = True  # If not, a pretrained decoder chooses its own controls.
    trained: str = ""
    context_length: Length | None = None  # `None` takes `data.context_length`.
    init_from: str = ""
    dropout: Fraction | None = None  # `None` takes `model.dropout`, or else the recipe's.
    layers: PositiveInt | None = None  # For each of these four, `None` takes `model`'s.
    heads: PositiveInt | None = None
    width: PositiveInt | None = None
    hidden: PositiveInt | None = None
    train: Train = Train()


class Mesh(Settings):
    """How the devices are arranged. It changes no result by more than rounding."""

    data: PositiveInt | None = None  # `None` takes all that `fsdp` leaves.
    fsdp: PositiveInt | None = None  # `None` takes what `data` leaves, or what the model needs.


class Run(Settings):
    """What every config file states."""

    task: Literal["emobert", "epitome", "predictor", "generator"]
    size: Size
    precision: Precision = "auto"
    mesh: Mesh = Mesh()


class EmoBertRun(EmoBert, Run):
    pass


class EpitomeRun(Epitome, Run):
    pass


class PredictorRun(Run):
    data: Data = Data()
    tokenizer: Vocabulary = Vocabulary()
    model: DialogueModel = DialogueModel()
    train: Train = Train()
    emobert: EmoBertStage = EmoBertStage()
    epitome: EpitomeStage = EpitomeStage()

    def labeller_data(self, kind: str) -> Source:
        """Returns what the stage of a labeller learns from, with `auto` worked out."""
        data = getattr(self, kind).data
        if data.source != "auto":
            return data
        if self.data.source in starter.FILES:
            return data.replace(source=f"starter_{kind}")
        offline = self.size == "tiny" or self.data.source == starter.V1
        return data.replace(source=starter.V1 if offline else PUBLIC_SETS[kind])


class GeneratorRun(PredictorRun):
    loss: ResponseLoss = ResponseLoss()
    predictor: PredictorStage = PredictorStage()
    decoding: Decoding = Decoding()

    @pydantic.model_validator(mode="after")
    def _responses_fit(self) -> Self:
        limit = self.data.response_length or math.inf
        if not self.decoding.min_length <= (self.decoding.max_length or limit) <= limit:
            raise ValueError(
                "decoding.min_length, decoding.max_length and data.response_length must not "
                "decrease in that order"
            )
        return self


AnyRun = EmoBertRun | EpitomeRun | PredictorRun | GeneratorRun
RUNS: dict[str, type[AnyRun]] = {
    "emobert": EmoBertRun,
    "epitome": EpitomeRun,
    "predictor": PredictorRun,
    "generator": GeneratorRun,
}


def source_of(run: AnyRun, kind: str) -> Source:
    """Returns what one part of a run learns from."""
    if isinstance(run, PredictorRun) and kind in PUBLIC_SETS:
        return run.labeller_data(kind)
    return run.data


def from_config(values: Mapping[str, Any]) -> AnyRun:
    """Checks a whole config."""
    task = values.get("task")
    if task not in RUNS:
        raise errors.UserError(f"config.task cannot be {task!r}. {errors.suggest(str(task), RUNS)}")
    return parse(RUNS[task], values, "config.")
