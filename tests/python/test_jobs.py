"""The programs of docs/jobs.md, each as one request on real data, against libraries that do the same job."""

import re

import numpy as np
import pytest
import skimage.data
import sleepecg
from matplotlib import cbook
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal, stats
from skimage import exposure, measure
from sklearn import datasets, neighbors

from harness import ROOT, released


@pytest.fixture(scope="module", params=[ROOT, released.root()], ids=["current", "released"])
def jobs(request):
    page = (request.param / "docs/jobs.md").read_text()
    return dict(re.findall(r"^## (.*?)\n.*?^```python\n(.*?)^```", page, re.M | re.S))


@pytest.fixture(scope="module")
def ecg():
    return sleepecg.get_toy_ecg()[0]


def test_a_log_mel_spectrogram(server, jobs, ecg):
    hertz, _, spectrum = signal.stft(ecg, 360, "hann", 256, 256 - 64, boundary=None, padded=False)
    power = np.abs(spectrum.T * signal.get_window("hann", 256).sum()) ** 2
    edges = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 180 / 700), 22) / 2595) - 1)
    bank = np.array([np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(20)])
    actual = server.run(jobs["A log-mel spectrogram"], x=ecg)
    assert_allclose(actual, np.log(power @ bank.T + 1e-10), rtol=0, atol=1e-9)


def test_heartbeats(server, jobs, ecg):
    energy = ndimage.convolve1d(np.gradient(ecg) ** 2, signal.windows.hann(55), mode="constant")
    peaks = signal.argrelmax(energy, order=72)[0]
    beats = server.run(jobs["Heartbeats"], x=ecg)
    assert_array_equal(beats, peaks[energy[peaks] > 0.5 * energy.mean()])
    # They are real beats: a dedicated detector finds about as many, nearly all within 0.1 s of one.
    detected = sleepecg.detect_heartbeats(ecg, 360)
    assert len(beats) == pytest.approx(len(detected), rel=0.1)
    assert np.mean(np.abs(beats[:, None] - detected).min(axis=0) <= 36) > 0.98


def test_crop_bin_stretch_and_histogram(server, jobs):
    photograph = skimage.data.camera()
    binned = measure.block_reduce(photograph[40:440, 100:460], 4, np.mean)
    expected = exposure.rescale_intensity(binned, tuple(np.percentile(binned, [2, 98])), np.uint8)
    picture, counts = server.run(jobs["Crop, bin, stretch and histogram"], x=photograph)
    assert_array_equal(picture, expected, strict=True)
    assert_array_equal(counts, exposure.histogram(expected, source_range="dtype")[0])


def test_weighted_means_with_gaps(server, jobs):
    grid = cbook.get_sample_data("topobathy.npz")
    land, latitude = (
        np.where(grid["topo"] > 0, grid["topo"], np.nan).astype(float),
        grid["latitude"].astype(float),
    )
    area = np.broadcast_to(np.cos(np.deg2rad(latitude))[:, None], land.shape)
    means = server.run(jobs["Weighted means with gaps"], x=land, latitude=latitude)
    for actual, axis in zip(means, [None, 0], strict=True):
        assert_allclose(actual, stats.pmean(land, 1, weights=area, axis=axis, nan_policy="omit"), rtol=1e-13)


def test_top_k_similarity_search(server, jobs):
    digits = datasets.load_digits().data
    x, queries = digits[50:], digits[:50]
    distances, rows = neighbors.NearestNeighbors(n_neighbors=5, metric="cosine").fit(x).kneighbors(queries)
    similarities, found = server.run(jobs["Top-k similarity search"], x=x, queries=queries)
    assert_array_equal(found, rows)
    assert_allclose(similarities, 1 - distances, rtol=1e-13)
