// Programs that need nothing stored.

/** Each one's title, what it shows, and its text. */
export const EXAMPLES = [
  ["Ripples", "A 40 GB heat map. Only what is in view is computed, so zoom in.", `n = 100_000
t = (arange(n, dtype=float32) - n / 2) / (n / 60)
x, y = t[None, :], t[:, None]
cos(hypot(x - 9, y) * 1.5) + cos(hypot(x + 9, y - 4) * 1.5)`],
  ["A chirp", "A line of ten million points, as its minimum and maximum in each pixel.", `t = linspace(0, 1, 10_000_000)
sin(2 * pi * 2000 * t**3) * hanning(len(t))`],
  ["A spectrogram", "Frames, a window and an FFT in one request.", `t = arange(2**18) / 8000
x = sin(2 * pi * (1200 * t + 1500 * sin(t / 2))) + sin(2 * pi * 55 * t**2)
frames = sliding_window_view(x, 512)[::256]
log10(abs(fft.rfft(frames * hanning(512))) + 1e-3).T`],
  ["A wave in time", "Three axes: the first becomes a slider.", `t = linspace(0, 2 * pi, 60)[:, None, None]
x = linspace(-12, 12, 400)
r = hypot(x, x[:, None])
where(r < 12, sin(r * 1.5 - t) / (1 + r / 4), nan)`],
  ["A picture", "`colormap` gives RGBA, which `format=png` can send.", `x = linspace(-2, 2, 800)
z = x + 1j * x[:, None]
colormap(angle((z**2 - 1) * (z - 1j)**2 / (z**2 + 1 + 1j)), "twilight")`],
  ["Eigenvalues", "Small results are tables, and a tuple is several outputs.", `a = 2 * eye(5) - eye(5, k=1) - eye(5, k=-1)
values, vectors = linalg.eigh(a)
round(vectors, 4), values`],
];
