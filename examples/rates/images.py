"""A convolutional network on images, with a bound on each group's error.

The images are scikit-learn's handwritten digits with added noise, and one in ten is mirrored. A small
network spends its capacity on the majority. A cap on every group's error makes it learn the mirrored digits
too, at some cost to the others. The cap is judged on images that the network does not learn from. Those are
noisy copies of digits that it does learn, so the errors on new digits are a little higher.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from skfairopt import RateConstrainedClassifier
from skfairopt.rates import EveryGroup, error_rate

CAP, GROUPS = 0.25, ["upright", "mirrored"]


def small_cnn(n_outputs):
    return nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, n_outputs)
    )


def scans(images, labels, copies, rng):
    """Noisy copies of the images, with their labels and groups."""
    images, labels = images.repeat(copies, axis=0), labels.repeat(copies)
    mirrored = rng.random(len(images)) < 0.1
    images[mirrored] = images[mirrored, :, ::-1]
    images = images / 16 + rng.normal(0, 0.1, images.shape)
    return images[:, None], labels, np.array(GROUPS)[mirrored.astype(int)]


def main(quick: bool = False, data: str | None = None):
    digits, rng = load_digits(), np.random.default_rng(0)
    # Split before copying, so that no digit is on both sides.
    images, new_images, labels, new_labels = train_test_split(digits.images, digits.target, random_state=0)
    X, y, groups = training = scans(images, labels, 3 if quick else 8, rng)
    parts = {"Training images": training, "New images": scans(new_images, new_labels, 20, rng)}

    layout = [[group] * 2 for group in GROUPS] + [list(parts)]
    figure, axes = plt.subplot_mosaic(layout, figsize=(9, 6.5), height_ratios=[1, 1, 4], layout="constrained")
    for group in GROUPS:
        axes[group].imshow(
            np.hstack([X[(groups == group) & (y == d)][0, 0] for d in range(10)]), cmap="gray_r"
        )
        axes[group].set(ylabel=group, xticks=[], yticks=[])
    capped = EveryGroup(error_rate(), at_most=CAP)
    for name, constraint, offset in [("no constraint", None, -0.2), ("capped", capped, 0.2)]:
        model = RateConstrainedClassifier(
            constraint, module=small_cnn, preprocessor="passthrough", random_state=0
        )
        model.fit(X, y, sensitive_features=groups)
        for title, (rows, truth, members) in parts.items():
            wrong = model.predict(rows) != truth
            errors = [wrong[members == group].mean() for group in GROUPS]
            axes[title].bar_label(axes[title].bar(np.arange(2) + offset, errors, 0.4, label=name), fmt="%.3f")
    for title in parts:
        axes[title].axhline(CAP, color="grey", linestyle="--", label="cap")
        axes[title].set(title=title, ylabel="error", xticks=[0, 1], xticklabels=GROUPS)
    axes["Training images"].sharey(axes["New images"])
    axes["Training images"].legend()
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
