"""Installs red_jax. `configs` and `data_pipeline` go inside it, so no generic name is taken."""

import pathlib
import re

from setuptools import find_packages, setup

INIT = pathlib.Path(__file__).parent / "red_jax" / "__init__.py"
LEAVES = {"red_jax.configs": "configs", "red_jax.data_pipeline": "data_pipeline"}

setup(
    name="red_jax",
    version=re.findall(r'__version__ = "(.*)"', INIT.read_text("utf-8"))[0],
    description="Empathetic response generation for distress support, in JAX",
    python_requires=">=3.11",
    packages=[*find_packages(include=["red_jax", "red_jax.*"]), *LEAVES],
    package_dir=LEAVES,
    package_data={
        "red_jax": ["py.typed", "included/**"],
        "red_jax.corpora": ["checksums.txt", "official_split.tsv"],
        "red_jax.corpora.starter": ["*.gz", "v1/*"],
        "red_jax.evaluation": ["rubric.toml"],
        "red_jax.evaluation.metrics": ["catalogue.toml"],
        "red_jax.apps.rating": ["consent.txt", "*.sql", "static/*"],
        "red_jax.data_pipeline": ["*.toml"],
        "red_jax.evaluation.paper": ["published.toml"],
        "red_jax.evaluation.reports": ["assets/*"],
        "red_jax.exporting": ["*.jinja"],
        "red_jax.safety": ["*.toml", "*.md", "*.npz", "*.txt"],
        "red_jax.apps.serving": ["static/*"],
        "red_jax.apps.web": ["static/*"],
    },
    entry_points={"console_scripts": ["red-data = red_jax.data_pipeline.cli:main"]},
    install_requires=[
        "absl-py>=2.3,<3",
        "array-record>=0.8,<1",
        "etils[epath]>=1.12,<2",
        "filelock>=3.16,<5",
        "flatbuffers>=24",  # For jax.export.
        "flax>=0.12,<0.14",
        "gcsfs>=2025.1",
        "gguf>=0.19,<1",
        "huggingface-hub>=1,<3",
        "importlib-resources>=6,<8",
        # Release 0.10.2 miscompiles on a CPU (jax-ml/jax#39103).
        "jax>=0.10,<0.13,!=0.10.2",
        "jaxlib!=0.10.2",
        "jinja2>=3.1.6,<4",
        "ml-collections>=1.1,<2",
        "ml-dtypes!=0.7.0",  # That release adds over a second to the start of every command.
        "numpy>=2.1,<3",
        "openpyxl>=3.1,<4",
        "optax>=0.2.6,<0.4",
        "orbax-checkpoint>=0.12,<0.14",
        "platformdirs>=4,<5",
        "pooch>=1.8,<2",
        "py3langid>=0.4,<1",
        "pyarrow>=18",
        "pydantic>=2.12,<3",
        "regex>=2024.11",
        "safetensors>=0.5,<1",
        "scipy>=1.14,<2",
        "sentencepiece>=0.2.1,<0.3",
        "tabulate>=0.10,<1",
        "tensorboardX>=2.6.4,<3",
        # corpora/builder.py overrides a private method, to do without TensorFlow.
        "tensorflow-datasets>=4.9.10,<4.10",
        "tokenizers>=0.22,<1",
        "tqdm>=4.66,<5",
        "transformers>=5,<6",
    ],
    extras_require={
        "all": ["red_jax[reddit,beam,report,metrics,serve,rate]"],
        "reddit": [
            "alt-profanity-check>=1.7,<2",
            "duckdb>=1.4,<3",
            "joblib>=1.5,<2",
            "msgspec>=0.19,<1",
            "zstandard>=0.23,<1",
        ],
        "beam": ["red_jax[reddit]", "apache-beam>=2.70,<3"],
        "report": ["matplotlib>=3.9,<4", "plotly>=6,<8", "scikit-learn>=1.6,<2"],
        "metrics": [
            "red_jax[report]",
            "nltk>=3.9,<4",
            "openai>=3,<4",
            "pycocoevalcap>=1.2,<2",
            "rapidfuzz>=3.9,<5",
            "sacrebleu>=2.5,<3",
        ],
        "serve": ["fastapi>=0.120,<1", "uvicorn>=0.35,<1"],
        "rate": ["red_jax[report,serve]", "statsmodels>=0.14,<1"],
        "dev": [
            "red_jax[all]",
            "build",
            "charset-normalizer",
            "httpx2",
            "hypothesis",
            "import-linter",
            "mypy",
            "playwright",
            "psutil",
            "pytest>=8",
            "pytest-xdist",
            "rouge-score>=0.1.2,<1",
            "ruff",
        ],
        "parity": ["torch>=2.6", "peft>=0.18,<1"],
        "bench": ["torch>=2.6", "ctranslate2>=4.9,<5", "peft>=0.18,<1"],
        "cuda": ["jax[cuda12]"],
        "tpu": ["jax[tpu]"],
    },
)
