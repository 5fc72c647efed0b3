from pathlib import Path

from setuptools import find_packages, setup

TRAIN = ["accelerate>=1.16", "datasets>=5.3", "peft>=0.22", "matplotlib>=3.11", "openai>=3.79"]
# onnxruntime runs the model in speechmos, and has no build for Python 3.15.
SCORE = ["evaluate>=0.4.6", "matplotlib>=3.11", "onnxruntime>=1.32", "openai>=3.79", "speechmos>=0.0.1.1"]
SERVE = ["fastapi>=0.171", "uvicorn>=0.59"]
DEMO = ["gradio>=6.34"]
PITCH = "praat-parselmouth>=0.4.7"
TEST = ["einops>=0.8", "hypothesis>=6.179", "librosa>=1.1", "mypy>=2.5", "pytest>=9.2", "ruff>=0.17.8", PITCH]
ALL = sorted({*TRAIN, *SCORE, *SERVE, *DEMO})

setup(
    name="ditar-hf",
    version="0.1.0",
    description="Text to speech with laughs, sighs and 14 other nonverbal vocalizations",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license_expression="Apache-2.0",
    python_requires=">=3.14",
    package_dir={"": "src"},
    packages=find_packages("src"),
    package_data={"ditar_hf": ["py.typed", "nano/*", "**/*.safetensors", "**/*.html"]},
    install_requires=[
        "diffusers>=0.44",
        "filelock>=4.7",
        "huggingface-hub>=2.9",
        "jiwer>=4.0",
        "numpy>=2.5",
        "safetensors>=0.8",
        "sentencex>=1.0.32",
        "soundfile>=0.14",
        "soxr>=1.2",
        "tokenizers>=0.23.3",
        "torch>=2.16",
        "tqdm>=4.67",
        "transformers>=5.27.1",
        "wetext>=0.1.8",
    ],
    extras_require={
        "train": TRAIN,
        "score": SCORE,
        "serve": SERVE,
        "demo": DEMO,
        "all": ALL,
        "teacher": ["onnx>=1.24", "piper-tts>=1.9.4", PITCH],  # GPL. Only for making nano's corpus and vocoder.
        "test": [*ALL, *TEST],
    },
    entry_points={"console_scripts": ["ditar = ditar_hf.apps.cli:main"]},
)
