"""The problems that the solver's benchmarks use. No shipped rule was trained on any of them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import fft, ndimage, sparse
from scipy.sparse.linalg import LinearOperator
from sklearn.datasets import load_digits, load_sample_images

from skfairopt import l2o


class Job(NamedTuple):
    matrix: Any
    signals: np.ndarray
    alpha: float
    options: dict = {}  # noqa: RUF012


def photograph(number, side):
    """The middle of one of scikit-learn's two, in grey."""
    image = load_sample_images().images[number].mean(axis=2) / 255
    top, left = ((size - side) // 2 for size in image.shape)
    return image[top : top + side, left : left + side].copy()


def noisy_patches(alpha):
    rng, image = np.random.default_rng(0), load_sample_images().images[0].mean(axis=2) / 255
    windows = np.lib.stride_tricks.sliding_window_view(image + 0.1 * rng.normal(size=image.shape), (8, 8))
    patches = windows[::5, ::5].reshape(-1, 64)
    return Job(l2o.cosine_dictionary(), patches - patches.mean(axis=1, keepdims=True), alpha)


def patches(alpha, count=4096):
    data = l2o.make_patches(count, random_state=1)
    return Job(data.matrix, data.signals, alpha)


def cosine(count=1024):
    return patches(0.1, count)._replace(matrix=l2o.cosine_dictionary())


def gaussian(count=1024):
    data = l2o.make_lasso(count, random_state=1)
    return Job(data.matrix, data.signals, 0.1)


def digits():
    images = np.random.default_rng(1).permutation(load_digits().data / 16)
    atoms = images[-256:] / np.linalg.norm(images[-256:], axis=1, keepdims=True)
    return Job(atoms.T, images[:1024], 0.1)


def tall(count=1024):
    data = l2o.make_lasso(count, shape=(2000, 100), n_nonzero=20, noise=0.01, random_state=1)
    return Job(data.matrix, data.signals, 0.1)


def unmixing(alpha):
    """Sixty overlapping spectra in 200 bands, of which about six are mixed in each pixel."""
    rng, bands = np.random.default_rng(0), np.linspace(0, 1, 200)[:, None]
    spectra = np.exp(-0.5 * ((bands - rng.random(60)) / rng.uniform(0.03, 0.12, 60)) ** 2)
    spectra /= np.linalg.norm(spectra, axis=0)
    shares = rng.random((4096, 60)) * (rng.random((4096, 60)) < 0.1)
    return Job(spectra, shares @ spectra.T + 0.005 * rng.normal(size=(4096, 200)), alpha, {"positive": True})


def planted(matrix, n_nonzero, noise, ratio):
    """One noisy signal, with alpha a share of the largest that leaves anything."""
    rng, code = np.random.default_rng(0), np.zeros(matrix.shape[1])
    code[rng.choice(len(code), n_nonzero, replace=False)] = rng.normal(size=n_nonzero)
    signal = matrix @ code + noise * rng.normal(size=matrix.shape[0])
    return Job(matrix, signal[None], ratio * np.abs(matrix.T @ signal).max())


def sparse_regression(ratio):
    rng = np.random.default_rng(0)
    matrix = sparse.random_array(
        (20_000, 50_000), density=0.001, format="csc", rng=rng, data_sampler=rng.standard_normal
    )
    return planted(matrix, 200, 0.05, ratio)


def blur_response(width, n=4096):
    kernel = np.exp(-0.5 * (np.minimum(np.arange(n), n - np.arange(n)) / width) ** 2)
    return np.fft.rfft(kernel / np.linalg.norm(kernel)).real


def deconvolution(width, n_spikes, n=4096):
    response = blur_response(width, n)

    def blur(x):
        return np.fft.irfft(np.fft.rfft(x) * response)

    return planted(LinearOperator((n, n), blur, blur, dtype=float), n_spikes, 0.01, 0.01)


def haar(side, levels=4):
    """The orthonormal Haar transform of square pictures, and its inverse."""

    def analyse(image):
        out, size = image.reshape(side, side).copy(), side
        for _ in range(levels):
            a, b, c, d = (out[i:size:2, j:size:2] / 2 for i in (0, 1) for j in (0, 1))
            out[:size, :size] = np.block([[a + b + c + d, a - b + c - d], [a + b - c - d, a - b - c + d]])
            size //= 2
        return out.ravel()

    def synthesise(code):
        out, half = code.reshape(side, side).copy(), side >> levels
        for _ in range(levels):
            size = 2 * half
            a, b, c, d = (out[i : i + half, j : j + half] / 2 for i in (0, half) for j in (0, half))
            out[0:size:2, 0:size:2], out[0:size:2, 1:size:2] = a + b + c + d, a - b + c - d
            out[1:size:2, 0:size:2], out[1:size:2, 1:size:2] = a + b - c - d, a - b - c + d
            half = size
        return out

    return analyse, synthesise


def imaging(measure, spread, side, number, alpha):
    """A photograph's wavelet coefficients, from noisy measurements of it."""
    (analyse, synthesise), image = haar(side), photograph(number, side)
    signal = measure(image)
    signal = signal + 0.01 * np.random.default_rng(0).normal(size=signal.shape)
    products = (lambda x: measure(synthesise(x)), lambda r: analyse(spread(r)))
    return Job(LinearOperator((len(signal), side**2), *products, dtype=float), signal[None], alpha)


def deblurring(side=256, number=0, width=1.0, alpha=0.01):
    rows, columns = fft.fftfreq(side)[:, None], fft.rfftfreq(side)
    response = np.exp(-2 * (np.pi * width) ** 2 * (rows**2 + columns**2))

    def blur(image):
        return fft.irfft2(fft.rfft2(image.reshape(side, side)) * response).ravel()

    return imaging(blur, blur, side, number, alpha)


def motion_deblurring(side=256, number=0, length=9, alpha=0.005):
    def blur(image):
        return ndimage.uniform_filter1d(image.reshape(side, side), length, mode="wrap").ravel()

    return imaging(blur, blur, side, number, alpha)


def wavelet_inpainting(side=256, number=0, alpha=0.01):
    """Half of the pixels are kept."""
    kept = np.random.default_rng(0).random(side**2) < 0.5
    return imaging(lambda image: image.ravel() * kept, lambda r: r * kept, side, number, alpha)


def compressed_sensing(side=256, number=0, alpha=0.005):
    """About a quarter of the cosine coefficients, more of them at low frequencies, as a scanner takes."""
    radius = np.hypot(*np.indices((side, side))).ravel() / side
    kept = np.flatnonzero(np.random.default_rng(0).random(side**2) < 1 / (1 + (radius / 0.33) ** 2))

    def spread(values):
        spectrum = np.zeros(side**2)
        spectrum[kept] = values
        return fft.idctn(spectrum.reshape(side, side), norm="ortho")

    return imaging(lambda image: fft.dctn(image, norm="ortho").ravel()[kept], spread, side, number, alpha)


def inpainting(side=256, number=0, alpha=0.02):
    """A photograph's cosine coefficients, with half of its pixels missing."""
    image = photograph(number, side).ravel()
    signal = np.where(np.random.default_rng(0).random(side**2) < 0.5, image, np.nan)
    products = (lambda v, f=f: f(v.reshape(side, side), norm="ortho").ravel() for f in (fft.idctn, fft.dctn))
    return Job(LinearOperator((side**2, side**2), *products, dtype=float), signal[None], alpha)


def tomography(side=128, number=0, n_angles=40, alpha=0.003):
    """Sums along parallel rays from a few angles. Each pixel is shared between the two nearest rays."""
    rows, columns = np.indices((side, side)).reshape(2, -1) - (side - 1) / 2
    views = []
    for angle in np.arange(n_angles) * np.pi / n_angles:
        ray, share = np.divmod(rows * np.cos(angle) + columns * np.sin(angle) + 0.75 * side, 1)
        cells = (np.r_[ray, ray + 1].astype(int), np.tile(np.arange(side**2), 2))
        views.append(sparse.csr_array((np.r_[1 - share, share], cells), shape=(3 * side // 2 + 1, side**2)))
    rays = sparse.vstack(views, format="csr") / np.sqrt(side)
    return imaging(lambda image: rays @ image.ravel(), rays.T.tocsr().dot, side, number, alpha * n_angles)


def convolutional_coding(side=64, number=0, alpha=0.05):
    """A photograph's detail, as sparse maps convolved with fifteen 8 × 8 cosine filters."""
    filters = l2o.cosine_dictionary(8, 8).T.reshape(8, 8, 8, 8)[:4, :4].reshape(16, 8, 8)[1:]
    responses, image = torch.fft.rfft2(torch.from_numpy(filters), (side, side)), photograph(number, side)

    def forward(x):
        return torch.fft.irfft2((torch.fft.rfft2(x.view(-1, 15, side, side)) * responses).sum(1)).flatten(1)

    def adjoint(r):
        return torch.fft.irfft2(torch.fft.rfft2(r.view(-1, 1, side, side)) * responses.conj()).flatten(1)

    return Job((forward, adjoint), (image - ndimage.gaussian_filter(image, 4)).reshape(1, -1), alpha)


def array_sources(count=16, n=1024, channels=4, width=1.5, ratio=0.02):
    """Blurred events that several channels record at the same moments, so that each moment is a group."""
    rng, response = np.random.default_rng(0), torch.from_numpy(blur_response(width, n))[:, None]

    def blur(x):
        spectrum = torch.fft.rfft(x.view(len(x), n, channels), dim=1)
        return torch.fft.irfft(spectrum * response, dim=1).reshape(len(x), -1)

    codes = rng.normal(size=(count, n, channels)) * (rng.random((count, n, 1)) < 0.03)
    signals = blur(torch.from_numpy(codes.reshape(count, -1)))
    signals = signals + 0.02 * torch.from_numpy(rng.normal(size=signals.shape))
    return Job((blur, blur), signals.numpy(), ratio * float(blur(signals).abs().max()), {"groups": channels})


def grouped_patches(count=512):
    return cosine(count)._replace(alpha=0.2, options={"groups": 4})


def grouped_gaussian(count=512):
    rng, matrix = np.random.default_rng(0), gaussian(1).matrix
    codes = rng.normal(size=(count, 100, 5)) * (rng.random((count, 100, 1)) < 0.15)
    signals = codes.reshape(count, -1) @ matrix.T + 0.02 * rng.normal(size=(count, 250))
    return Job(matrix, signals, 0.1, {"groups": 5})


def one_against_the_rest():
    images, labels = load_digits(return_X_y=True)
    return Job(images / 16 - 0.3, (labels == np.arange(10)[:, None]) * 1.0, 0.001, {"problem": "logistic"})
