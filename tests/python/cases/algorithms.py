"""NumPy functions as tutorials and scientific code have them, for `xp.function` to send."""

# mypy: ignore-errors

import math
from math import sqrt

import numpy as np
from numpy.linalg import norm

GRAVITY = 9.81


def k_means(points, k=3, rounds=10):
    centres = points[:k].copy()
    for _ in range(rounds):
        labels = np.argmin(np.linalg.norm(points[:, None] - centres, axis=2), axis=1)
        moved = np.array([points[labels == j].mean(axis=0) for j in range(k)])
        if np.allclose(moved, centres):
            break
        centres = moved
    return centres, labels


def life(board, steps):
    for _ in range(steps):
        near = sum(np.roll(np.roll(board, i, 0), j, 1) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
        board[:] = (near == 3) | (board & (near == 2))


def pendulum(t, y, length=2.0):
    theta, omega = y
    return np.array([omega, -GRAVITY / length * np.sin(theta)])


def runge_kutta(f, y0, times):
    y = np.zeros((len(times), len(y0)))
    y[0] = y0
    for i, t in enumerate(times[:-1]):
        h = times[i + 1] - t
        k1 = f(t, y[i])
        k2 = f(t + h / 2, y[i] + h / 2 * k1)
        k3 = f(t + h / 2, y[i] + h / 2 * k2)
        k4 = f(t + h, y[i] + h * k3)
        y[i + 1] = y[i] + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return y


def conjugate_gradients(a: np.ndarray, b: np.ndarray, x=None, tolerance: float = 1e-8) -> np.ndarray:
    """Solves `a @ x = b`."""
    if x is None:
        x = np.zeros_like(b)
    r = b - a.dot(x)
    p, old = r.copy(), r @ r
    while sqrt(old) > tolerance:
        alpha = old / np.dot(p, a @ p)
        x += alpha * p
        r -= alpha * (a @ p)
        p, old = r + (r @ r) / old * p, r @ r
    return x


def edit_distance(s, t):
    d = np.zeros((len(s) + 1, len(t) + 1), dtype=int)
    d[:, 0], d[0, :] = np.arange(len(s) + 1), range(len(t) + 1)
    for i in range(1, len(s) + 1):
        for j in range(1, len(t) + 1):
            cost = 0 if s[i - 1] == t[j - 1] else 1
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d[-1, -1]


def knapsack(weights, values, capacity):
    best = [[0] * (capacity + 1) for _ in range(len(weights) + 1)]
    for i, (weight, value) in enumerate(zip(weights, values, strict=True), start=1):
        for c in range(capacity + 1):
            best[i][c] = max(best[i - 1][c], best[i - 1][c - weight] + value if weight <= c else 0)
    return best[-1][-1]


def gauss(a, b):
    n = len(b)
    if a.shape != (n, n):
        raise ValueError(f"expected {n} rows and columns, not {a.shape}")
    for k in range(n - 1):
        pivot = np.argmax(abs(a[k:, k])) + k
        a[[k, pivot]] = a[[pivot, k]]
        b[k], b[pivot] = b[pivot], b[k]
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]
            b[i] -= factor * b[k]
    x = np.empty(n)
    for i in reversed(range(n)):
        x[i] = (b[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return x


def kalman(readings, dt=0.1):
    f, h = np.array([[1, dt], [0, 1]]), np.array([[1.0, 0]])
    x, p, states = np.zeros((2, 1)), np.eye(2), []
    for z in readings:
        x, p = f @ x, f @ p @ f.T + 0.01 * np.identity(2)
        gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + 0.5)
        x, p = x + gain @ (z - h @ x), (np.eye(2) - gain @ h) @ p
        states.append(x.flatten())
    return np.vstack(states)


def sieve(n):
    is_prime = np.ones(n + 1, dtype=bool)
    is_prime[:2] = False
    for i in range(2, int(n**0.5) + 1):
        if is_prime[i]:
            is_prime[i * i :: i] = False
    return np.nonzero(is_prime)[0]


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def train(weights, x, y, rate=0.5):
    losses = []
    for _ in range(10):
        hidden = np.tanh(x @ weights["w1"] + weights["b1"])
        out = sigmoid(hidden @ weights["w2"])
        losses.append(float(-np.mean(y * np.log(out) + (1 - y) * np.log(1 - out))))
        back = np.outer(out - y, weights["w2"]) * (1 - hidden**2)
        slopes = {"w1": x.T @ back, "b1": back.sum(axis=0), "w2": hidden.T @ (out - y)}
        for name, slope in slopes.items():
            weights[name] -= rate * slope / len(x)
    return {"losses": losses, "accuracy": ((out > 0.5) == y).mean()}


def mandelbrot(n, limit=12):
    y, x = np.ogrid[-1.4 : 1.4 : n * 1j, -2 : 0.8 : n * 1j]
    c = x + y * 1j
    z, counts = c, limit + np.zeros(c.shape, dtype=int)
    for i in range(limit):
        z = z**2 + c
        is_gone = abs(z) > 2
        counts[is_gone & (counts == limit)] = i
        z[is_gone] = 2
    return counts


def heat(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


def quicksort(a, low=0, high=None):
    high = len(a) - 1 if high is None else high
    if low < high:
        i = low
        for j in range(low, high):
            if a[j] < a[high]:
                a[i], a[j] = a[j], a[i]
                i += 1
        a[i], a[high] = a[high], a[i]
        quicksort(a, low, i - 1)
        quicksort(a, i + 1, high)


def fft(x):
    n = x.shape[0]
    if n <= 1:
        return x
    even, odd = fft(x[::2]), np.exp(-2j * math.pi * np.arange(n // 2) / n) * fft(x[1::2])
    return np.concatenate([even + odd, even - odd])


def gram_schmidt(a):
    basis = []
    for v in a.T:
        w = v - sum(np.dot(v, b) * b for b in basis)
        basis.append(w / norm(w))
    return np.column_stack(basis)


def components(x, count=2):
    centred = x - x.mean(0)
    values, vectors = np.linalg.eigh(np.cov(centred, rowvar=False))
    order = np.argsort(values)[::-1][:count]
    return np.abs(centred @ vectors[:, order]), values[order] / values.sum()


def dijkstra(lengths, start):
    distances, left = np.full(len(lengths), np.inf), list(range(len(lengths)))
    distances[start] = 0
    while left:
        nearest = min(left, key=lambda i: distances[i])
        left.remove(nearest)
        np.minimum(distances, distances[nearest] + lengths[nearest], out=distances)
    return distances


def viterbi(seen, moves, emissions):
    score, back = np.log(emissions[:, seen[0]]), []
    for symbol in seen[1:]:
        options = score[:, np.newaxis] + np.log(moves)
        back.append(options.argmax(0))
        score = options.max(0) + np.log(emissions[:, symbol])
    path = [int(score.argmax())]
    for step in back[::-1]:
        path.insert(0, step[path[0]].item())
    return path


def n_body(position, velocity, dt=0.01):
    for _ in range(5):
        d = position[None] - position[:, None]
        r = np.sqrt(np.einsum("ijk,ijk->ij", d, d))
        np.fill_diagonal(r, np.inf)
        velocity += dt * (d / r[..., None] ** 3).sum(1)
        position += dt * velocity
