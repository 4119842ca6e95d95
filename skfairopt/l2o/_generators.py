"""Seeded problems and dictionaries, for training, tests and benchmarks."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from .._core.storage import public
from .._training.runtime import draw_seed

_PUBLIC = "skfairopt.l2o"


def _planted(
    n_problems: int, shape: tuple[int, int], n_nonzero: int, shared: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    if not 0 <= n_nonzero <= shape[1]:
        raise ValueError(f"n_nonzero must lie between 0 and the {shape[1]} columns; got {n_nonzero}.")
    matrix = rng.standard_normal(shape if shared else (n_problems, *shape))
    codes = np.zeros((n_problems, shape[1]))
    codes[:, :n_nonzero] = rng.standard_normal((n_problems, n_nonzero))
    return matrix, rng.permuted(codes, axis=1)


def _images(matrix: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return codes @ matrix.T if matrix.ndim == 2 else np.einsum("pmn,pn->pm", matrix, codes)


@public(_PUBLIC)
def make_lasso(
    n_problems: int,
    shape: tuple[int, int] = (250, 500),
    n_nonzero: int | None = None,
    *,
    noise: float = 0.0,
    shared: bool = True,
    random_state: Any = None,
) -> Bunch:
    """Signals made from sparse codes and a Gaussian matrix with unit columns.

    Parameters
    ----------
    n_problems : int
    shape : (m, n), default=(250, 500)
    n_nonzero : int, optional
        Standard normal entries in each code; a tenth of n by default.
    noise : float, default=0.0
        The standard deviation of the noise on the signals.
    shared : bool, default=True
        One matrix for all problems, or one for each.
    random_state : int, RandomState or Generator, optional

    Returns
    -------
    Bunch
        `matrix`, `signals`, and the planted `codes`, which are not the LASSO's solutions.
    """
    rng = np.random.default_rng(draw_seed(random_state))
    size = max(1, shape[1] // 10) if n_nonzero is None else n_nonzero
    matrix, codes = _planted(n_problems, shape, size, shared, rng)
    matrix /= np.linalg.norm(matrix, axis=-2, keepdims=True)
    signals = _images(matrix, codes) + noise * rng.standard_normal((n_problems, shape[0]))
    return Bunch(matrix=matrix, signals=signals, codes=codes)


@public(_PUBLIC)
def make_logistic(
    n_problems: int,
    shape: tuple[int, int] = (1000, 50),
    n_nonzero: int | None = None,
    *,
    shared: bool = False,
    random_state: Any = None,
) -> Bunch:
    """Gaussian features, labelled 0 or 1 by a sparse linear rule.

    Parameters
    ----------
    n_problems : int
    shape : (samples, features), default=(1000, 50)
    n_nonzero : int, optional
        Features that the rule uses; two fifths of them by default.
    shared : bool, default=False
    random_state : int, RandomState or Generator, optional

    Returns
    -------
    Bunch
        `matrix`, the labels as `signals`, and the planted `codes`.
    """
    rng = np.random.default_rng(draw_seed(random_state))
    size = max(1, 2 * shape[1] // 5) if n_nonzero is None else n_nonzero
    matrix, codes = _planted(n_problems, shape, size, shared, rng)
    return Bunch(matrix=matrix, signals=(_images(matrix, codes) >= 0).astype(float), codes=codes)


@public(_PUBLIC)
def cosine_dictionary(side: int = 8, n_frequencies: int = 16) -> np.ndarray:
    """The overcomplete cosine dictionary for square patches, of shape (side², n_frequencies²)."""
    waves = np.cos(np.outer(np.arange(side), np.arange(n_frequencies)) * np.pi / n_frequencies)
    waves[:, 1:] -= waves[:, 1:].mean(axis=0)
    waves /= np.linalg.norm(waves, axis=0)
    return np.kron(waves, waves)


@public(_PUBLIC)
def make_patches(
    n_problems: int, n_atoms: int = 128, *, images: Any = None, random_state: Any = None
) -> Bunch:
    """Grey 8 × 8 patches of photographs, each scaled to [0, 1] and centred, and a dictionary for them.

    Parameters
    ----------
    n_problems : int
    n_atoms : int, default=128
        The dictionary is learned by scikit-learn, on other patches of the same images.
    images : list of arrays, optional
        By default scikit-learn's two sample photographs, which need Pillow.
    random_state : int, RandomState or Generator, optional

    Returns
    -------
    Bunch
        `matrix` of shape (64, n_atoms), and `signals`.
    """
    # Both take a noticeable time to import, and nothing else here needs them.
    from sklearn.datasets import load_sample_images
    from sklearn.decomposition import dict_learning_online

    rng = np.random.default_rng(draw_seed(random_state))
    patches = _patches(
        load_sample_images().images if images is None else images, n_problems + 10 * n_atoms, rng
    )
    signals, training = patches[:n_problems], patches[n_problems:]
    options = {"alpha": 0.3, "max_iter": 1, "batch_size": 64, "return_code": False}
    atoms = dict_learning_online(training, n_atoms, random_state=int(rng.integers(2**31)), **options)
    return Bunch(matrix=(atoms / np.linalg.norm(atoms, axis=1, keepdims=True)).T.copy(), signals=signals)


def _patches(images: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """Patches that are not flat."""
    drawn = []
    for image in images:
        windows = np.lib.stride_tricks.sliding_window_view(np.atleast_3d(image).mean(axis=2), (8, 8))
        corners = rng.integers(windows.shape[:2], size=(2 * count // len(images) + 1, 2))
        drawn.append(windows[corners[:, 0], corners[:, 1]].reshape(-1, 64))
    patches = rng.permutation(np.concatenate(drawn))
    patches = patches[np.ptp(patches, axis=1) > 0][:count]
    if len(patches) < count:
        raise ValueError("More than half of the patches in these images are flat.")
    patches /= np.ptp(patches, axis=1, keepdims=True)
    return patches - patches.mean(axis=1, keepdims=True)
