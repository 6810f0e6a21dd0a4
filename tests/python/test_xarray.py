"""xarray's calls on what the engine opens stay on the server, and give what they give on local files."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import arrayd
from harness.client import measure, watch
from harness.labelled import PLAIN, assert_alike, open_remote

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.RankWarning")


def weather():
    """Two years with a month missing. One point is never measured, one twice, and one only at the end."""
    rng = np.random.default_rng(0)
    time = pd.date_range("2003-01-01", "2004-12-31", freq="3D", unit="ns")
    time = time[(time < "2003-05-01") | (time >= "2003-06-01")]
    dims, shape = ("time", "lat", "lon"), (len(time), 5, 6)
    t = rng.normal(10, 3, shape)
    t[rng.random(shape) < 0.1] = t[:, 0, 0] = t[2:, 0, 1] = t[:-9, 0, 2] = np.nan
    t[:2, 0, 1] = 4, 5
    seen = time.values[:, None] + rng.integers(0, 50, (len(time), 5)).astype("m8[h]")
    seen[rng.random(seen.shape) < 0.3] = np.datetime64("NaT")
    variables = {
        "t": (dims, t, {"units": "degC"}),
        "f": (dims, t.astype(np.float32)),
        "n": (dims, rng.integers(-9, 9, shape, np.int16)),
        "wet": (("lon", "time"), rng.random((6, len(time))) < 0.5),
        "seen": (dims[:2], seen),
        "depth": (dims[1:], rng.integers(1, 4, shape[1:], np.int32)),
        "crs": ((), np.int32(7), {"name": "plain"}),
    }
    coords = {
        "time": time,
        "lat": ("lat", np.linspace(60, -60, 5), {"units": "degrees_north"}),
        "lon": np.arange(6) * 60.0,
        "area": (dims[1:], rng.random(shape[1:])),
        "week": ("time", np.arange(len(time)) // 3),
        "height": 2.0,
    }
    return xr.Dataset(variables, coords, {"title": "Weather"})


@pytest.fixture(scope="module")
def file(mounting):
    server, root = mounting
    weather().to_netcdf(root / "data/weather.nc", encoding={"t": {"zlib": True, "chunksizes": (50, 3, 6)}})
    return server, "data/weather.nc", xr.load_dataset(root / "data/weather.nc")


def evaluate(expr, ds):
    def points(*labels):
        return xr.DataArray(list(labels), dims="station")

    names = {"xr": xr, "np": np, "pd": pd, "ds": ds, "P": points, **ds.data_vars}
    *statements, last = expr.split("; ")
    exec("\n".join(statements), names)
    return eval(last, names)


def check(file, monkeypatch, expr):
    """Compares the results, and gives the ops of the programs that compute the remote one."""
    server, name, local = file
    with xr.set_options(**PLAIN, use_opt_einsum=False):
        expected = evaluate(expr, local.copy(deep=True))
    remote = open_remote(server, name)
    traffic, sent = measure(monkeypatch), watch(monkeypatch)
    actual = evaluate(expr, remote)
    # No variable with a time axis is as small as this.
    assert traffic.downloaded < 1200
    assert traffic.requests < 60
    results = [actual] if isinstance(actual, xr.DataArray) else actual.data_vars.values()
    assert all(isinstance(result.data, arrayd.Array) for result in results)
    is_single = any(result.dtype == np.float32 for result in results)
    before = traffic.downloaded
    assert_alike(actual, expected, *((1e-5, 1e-5) if is_single else (1e-10, 1e-12)))
    assert traffic.downloaded > before
    return [op for request in sent if request.path == "/v1/run" for op in request.ops]


@pytest.mark.parametrize(
    "expr",
    [
        "ds.sel(time='2004-02', lat=slice(30, -30))",
        "ds.sel(time='2003-01-04', lon=60)",
        "ds.sel(lat=[-60, 30], lon=[300, 0, 0])",
        "t.isel(time=3, lat=[4, 1], lon=slice(None, None, -2))",
        "ds.sel(lat=P(11, -50, 33), lon=P(100, 7, 290), method='nearest')",
        "t.sel(time=P(*pd.to_datetime(['2003-02-02', '2004-07-01'])), lon=P(3, 200), method='nearest')",
        "t.isel(time=t.fillna(0).argmax('time'))",
        "t.isel(lat=n.sum(['time', 'lon']).argmax('lat'), lon=[1, 0])",
        "t[:, 2, 2].idxmax()",
        "t.loc[dict(lat=[60, 0], lon=[0, 120])] = -1; t",
        "t[[5, 1], :, [2, 3]] = np.arange(20).reshape(2, 5, 2); ds",
        "ds.drop_vars('seen').mean('time')",
        "ds.max(['lat', 'time'])",
        "ds.count('time')",
        "f.std('lon', ddof=1) + f.median('lon') + f.sum('lon', min_count=6)",
        "seen.mean('time')",
        "seen.where(seen > pd.Timestamp('2004')) - ds.time",
        "ds[['t', 'n']].coarsen(time=7, lon=2, boundary='trim').mean()",
        "f.coarsen(time=10, boundary='pad').max()",
        "ds[['t', 'f', 'n']].weighted(np.cos(np.deg2rad(ds.lat))).mean(['lat', 'lon'])",
        "t.weighted(depth).std('lon')",
        "f.weighted(depth.T).sum(['lon', 'time', 'lat']) + n.weighted(ds.week).mean('time')",
        "t[0].weighted(abs(n)).mean(['time', 'lat'])",
        "xr.dot(n, wet, dim='lon') + xr.dot(n[0], n[1], depth)",
        "t.weighted(ds.area).quantile([0.1, 0.5, 1], dim=['lat', 'lon'])",
        "f.weighted(depth - 1).quantile(0.3, dim='lon', skipna=False)",
        "ds[['t', 'f', 'n']].isel(lon=slice(1, 6)).quantile([0.1, 0.9], 'time')",
        "t.quantile(0.5, ['lat', 'lon'], method='nearest')",
        "ds[['t', 'n']].idxmax('time')",
        "f.idxmin('lat')",
        "t.where(t > 10).shift(time=2).diff('lon')",
        "ds[['n', 'seen']].shift(time=-1)",
        "t.where(ds.lat > 0, drop=True)",
        "xr.concat([ds.isel(time=[3]), ds.isel(time=slice(9, 20))], 'time', data_vars='minimal')",
        "xr.concat([t, t.copy(data=np.ones(t.shape))], 'member')",
        "n.polyfit('time', 1)",
        "n[:, 0, 0].polyfit('time', 2, cov=True).drop_vars('polyfit_covariance')",
        "t[:, 1:].polyfit('time', 1, full=True)[['polyfit_coefficients', 'polyfit_residuals']]",
        "t.polyfit('lon', 3, full=True)[['polyfit_coefficients', 'polyfit_residuals']]",
        "f.polyfit('lat', 1, skipna=False, w=np.arange(1, 6))",
        "t[:, 1, 1].polyfit('time', 1)",
    ],
)
def test_a_call_stays_on_the_server(file, monkeypatch, expr):
    check(file, monkeypatch, expr)


@pytest.mark.parametrize(
    "expr",
    [
        *(
            f"ds[['t', 'f', 'n', 'wet', 'depth', 'crs']].groupby('time.month').{name}()"
            for name in ("sum", "mean", "var", "std", "median", "min", "max", "count", "any", "all")
        ),
        "ds[['t', 'n', 'wet', 'seen']].groupby('time.month').first()",
        "ds[['t', 'n', 'seen']].resample(time='10D').last()",
        "ds[['t', 'seen']].groupby('week').last(skipna=False)",
        "ds.groupby('time.year').count()",
        "t.groupby('time.dayofyear').mean()",
        "t.transpose('lon', 'time', 'lat').groupby('time.season').mean(keep_attrs=False)",
        "t.groupby('week').prod(min_count=2)",
        "t.groupby('week').sum(skipna=False)",
        "n.groupby('week').sum(skipna=True, min_count=3)",
        "f.groupby('week').std(ddof=1)",
        "t.groupby('time.month') - t.groupby('time.month').mean()",
        "d = ds[['t', 'n']]; d.groupby('time.season') / d.groupby('time.season').std()",
        "t.groupby_bins('lat', [-70, -40, -35, 10]).mean()",
        "n.groupby_bins('area', [0, 0.3, 0.6, 1]).max()",
        "t.groupby(depth).mean()",
        "t.assign_coords(lon=[1, 2, 1, 3, 2, 1]).groupby('lon').mean()",
        "t.groupby(['time.year', 'time.month']).mean()",
        "ds[['t', 'f', 'n', 'depth']].resample(time='MS').mean()",
        "n.resample(time='MS').sum()",
        "t.resample(time='QS-DEC').count()",
        "t.resample(time='1D').max()",
        "t.resample(time=xr.groupers.SeasonResampler(['DJF', 'MAM', 'JJA', 'SON'])).mean()",
        "ds[['t', 'f', 'n', 'depth']].groupby('time.month').mean(...)",
        "t.groupby('time.month').std(['time', 'lon'], ddof=1)",
        "t.groupby('time.month').sum(['lat', 'time'], min_count=50)",
        "t.resample(time='YS').min(['time', 'lat'], skipna=False)",
    ],
)
def test_a_grouped_reduction_does_not_grow_with_the_groups(file, monkeypatch, expr):
    ops = check(file, monkeypatch, expr)
    assert 1 <= ops.count("group_reduce") <= 6
    assert len(ops) < 70


@pytest.mark.parametrize(
    "expr",
    [
        "t.groupby('time.season').quantile(0.3)",
        "t.groupby('time.year').mean('lat')",
        "t.groupby('time.year').median(...)",
        "t.groupby('time.year').cumsum()",
        "t.groupby('time.year').map(lambda x: x - x.mean())",
        "t.groupby(time=xr.groupers.SeasonGrouper(['DJFM', 'MAMJ'])).mean()",
        "seen.groupby('time.year').mean()",
        "seen.groupby('time.year').max(skipna=True)",
        "t.rolling(time=3).median()",
        "t.rolling(time=3).std(skipna=False)",
        "t.rolling(lat=2, lon=3, min_periods=2).var()",
        "t.rolling(time=3).construct('window').mean('window')",
    ],
)
def test_what_has_no_op_of_its_own_stays_on_the_server_too(file, monkeypatch, expr):
    check(file, monkeypatch, expr)


@pytest.mark.parametrize("name", ["mean", "sum", "std", "var", "min", "max", "count"])
@pytest.mark.parametrize(
    "window", ["time=31, center=True, min_periods=20", "time=4, center=True", "lon=3, min_periods=1"]
)
def test_a_rolling_reduction_is_a_moving_window(file, monkeypatch, name, window):
    ops = check(file, monkeypatch, f"ds[['t', 'f', 'n']].rolling({window}).{name}()")
    assert [op for op in ops if op.startswith(("move_", "sliding"))] == [
        f"move_{name}".replace("count", "sum")
    ] * 3


@pytest.mark.parametrize(
    "expr",
    [
        "t.rolling(lon=9, center=True, min_periods=2).mean()",
        "t.rolling(lon=20, center=True, min_periods=6).sum()",
        "t.rolling(lon=7).max(keep_attrs=False)",
        "t.rolling(lon=2, min_periods=3).mean()",
        "t.rolling(time=1, center=True).std()",
        "t.rolling(time=5, min_periods=1).var(ddof=1)",
        "wet.rolling(time=6).mean()",
        "ds[['t', 'n', 'depth']].rolling(time=5, lon=2, center={'time': True}, min_periods=4).mean()",
        "t.rolling(lat=3, lon=3, center=True, min_periods=1).min()",
        "t.cumulative('time').mean()",
    ],
)
def test_an_unusual_window_is_a_moving_window(file, monkeypatch, expr):
    assert "sliding_window_view" not in check(file, monkeypatch, expr)


@pytest.mark.parametrize("expr", ["t.ffill('time')", "f.bfill('time', limit=1)", "n.ffill('lon')"])
def test_gaps_are_filled_on_the_server(file, monkeypatch, expr):
    server, name, local = file
    remote, traffic = open_remote(server, name), measure(monkeypatch)
    with xr.set_options(use_numbagg=False, use_bottleneck=True):
        actual = evaluate(expr, remote)
        assert traffic.downloaded == 0
        assert_alike(actual, evaluate(expr, local))


def test_a_data_set_may_hold_local_variables_too(file):
    server, name, local = file
    dates = xr.date_range("2000", periods=local.time.size, calendar="noleap").values
    more = {
        "own": local.f,
        "word": local.time.dt.season,
        "date": ("time", dates),
        "kind": ("lat", list("abcde")),
    }
    with xr.set_options(**PLAIN):
        both = [ds[["t"]].assign(more).groupby("time.month") for ds in (open_remote(server, name), local)]
        assert_alike(*(groups.mean() for groups in both), rtol=1e-12)
    # xarray's own code cannot take the first of a variable that lacks the dimension, but flox can.
    both = [ds[["t", "depth"]].groupby("time.month").first() for ds in (open_remote(server, name), local)]
    assert_alike(*both)


def test_a_fit_to_few_or_close_values_is_numpys(file):
    server, name, local = file
    with pytest.warns(np.exceptions.RankWarning):
        actual = open_remote(server, name).t.polyfit("time", 2)
    # Nine values within a month, 35 years from the origin, give the fit a condition number of 1e7.
    assert_alike(actual, local.t.polyfit("time", 2), rtol=1e-7)


@pytest.mark.parametrize(
    "labels", [list("abcde"), xr.date_range("2000", periods=5, calendar="noleap")], ids=["text", "cftime"]
)
@pytest.mark.parametrize("expr", ["t.idxmax('lat')", "n.idxmin('lat')", "n[0, :, 0].idxmax()"])
def test_an_extreme_has_a_label_that_the_server_cannot_hold(file, labels, expr):
    server, name, local = file
    remote = open_remote(server, name)
    assert_alike(*(evaluate(expr, ds.assign_coords(lat=labels)) for ds in (remote, local)))


def test_compute_fetches_all_variables_in_one_request_and_a_repr_none(file, monkeypatch):
    server, name, local = file
    lazy = open_remote(server, name).max("time")
    traffic = measure(monkeypatch)
    assert "on the server" in repr(lazy)
    assert traffic.requests == 0
    computed = lazy.compute()
    assert traffic.requests == 1
    assert (type(lazy.t.data), type(computed.t.data)) == (arrayd.Array, np.ndarray)
    computed.t[0] = 0
    assert_alike(lazy, local.max("time"))


def test_a_large_download_that_was_not_asked_for_is_announced(server):
    big = xr.DataArray(arrayd.connect(server.url).zeros((3, 800_000)), {"x": [0, 1, 2]}, ("x", "y"))
    with pytest.warns(RuntimeWarning, match="interp is downloading 18 MiB") as caught:
        big.interp(x=[0.5, 1.5])
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert big.values.shape == big.to_numpy().shape == np.asarray(big).shape == big.compute().shape
