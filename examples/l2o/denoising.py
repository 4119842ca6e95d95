"""Denoising a picture, and filling in its missing pixels

Each 8 × 8 patch is written as a few atoms of a dictionary, and the overlapping patches are averaged. The
dictionary starts as cosines and is learned from the noisy picture itself. A missing pixel is NaN, and the
solver leaves it out of the fit.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import reconstruct_from_patches_2d

from skfairopt import L2OSolver
from skfairopt.l2o import cosine_dictionary

NOISE = 0.1


def centred_patches(picture):
    patches = np.lib.stride_tricks.sliding_window_view(picture, (8, 8)).reshape(-1, 64)
    means = np.nanmean(patches, axis=1, keepdims=True)
    return patches - means, means


def learned_dictionary(patches, rounds):
    """Code the patches, then move each atom to explain what the others leave."""
    atoms = cosine_dictionary()
    for _ in range(rounds):
        codes = L2OSolver(atoms, alpha=3 * NOISE).fit_transform(patches)
        overlaps, targets = codes.T @ codes, patches.T @ codes
        for j in np.flatnonzero(overlaps.diagonal()):
            atoms[:, j] += (targets[:, j] - atoms @ overlaps[j]) / overlaps[j, j]
            atoms[:, j] /= np.linalg.norm(atoms[:, j])
    return atoms


def restored(picture, atoms, alpha):
    patches, means = centred_patches(picture)
    solver = L2OSolver(atoms, alpha).fit(patches)
    smooth = solver.inverse_transform(solver.transform(patches)) + means
    return reconstruct_from_patches_2d(smooth.reshape(-1, 8, 8), picture.shape)


def main(quick: bool = False, data: str | None = None):
    rng, side = np.random.default_rng(0), 48 if quick else 256
    clean = load_sample_image("china.jpg").mean(axis=2)[60 : 60 + side, 80 : 80 + side] / 255
    noisy = clean + NOISE * rng.normal(size=clean.shape)
    holed = np.where(rng.random(clean.shape) < 0.5, np.nan, clean)
    atoms = learned_dictionary(centred_patches(noisy)[0][::3], rounds=1 if quick else 10)
    pictures = {
        "Noisy": noisy,
        "Denoised": restored(noisy, atoms, 1.5 * NOISE),
        "Half of the pixels": holed,
        "Filled in": restored(holed, atoms, 0.02),
    }

    figure, axes = plt.subplots(1, 4, figsize=(14, 4), layout="constrained")
    for ax, (title, picture) in zip(axes, pictures.items(), strict=True):
        error = np.mean((np.nan_to_num(picture, nan=clean.mean()) - clean) ** 2)
        ax.imshow(picture, cmap="gray", vmin=0, vmax=1)
        ax.set(title=f"{title}: {-10 * np.log10(error):.1f} dB", xticks=[], yticks=[])
    return figure


if __name__ == "__main__":
    main()
    plt.show()
