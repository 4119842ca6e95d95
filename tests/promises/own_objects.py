"""Objects that a user supplies. Saved models name them, so they must stay where and as they are."""

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin


class Small(torch.nn.Module):
    def __init__(self, n_features, n_outputs):
        super().__init__()
        self.hidden, self.last = torch.nn.Linear(n_features, 6), torch.nn.Linear(6, n_outputs)

    def forward(self, x):
        return self.last(self.hidden(x).tanh())


class NearestRow(ClassifierMixin, BaseEstimator):
    """Memorises, and has no probabilities."""

    def fit(self, X, y):
        self.rows_, self.labels_, self.classes_ = np.asarray(X), np.asarray(y), np.unique(y)
        return self

    def predict(self, X):
        return self.labels_[np.square(np.asarray(X)[:, None] - self.rows_).sum(axis=2).argmin(axis=1)]
