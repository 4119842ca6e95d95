from setuptools import find_packages, setup

setup(
    name="skfairopt",
    version="0.1.0",
    description="scikit-learn estimators that obey rules, trained with PyTorch through skorch",
    packages=find_packages(include=["skfairopt*"]),
    package_data={"skfairopt": ["py.typed"]},
    python_requires=">=3.11",
    install_requires=[
        "joblib>=1.4",
        "narwhals>=2.0",
        "numpy>=2.0",
        "pandas>=2.2.2",
        "scikit-learn>=1.7",
        "scipy>=1.13",
        "skorch>=1.2",
        "threadpoolctl>=3.5",
        "torch>=2.6",
        "tqdm>=4.66",
    ],
    extras_require={
        "plot": ["matplotlib>=3.9"],
        "test": ["fairlearn", "matplotlib", "mypy", "polars", "pyarrow", "pytest", "pytest-xdist", "ruff"],
        "bench": ["celer", "fairlearn", "numpyro", "psutil", "skglm"],
    },
)
