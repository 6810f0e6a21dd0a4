//! Ops that read and write the server's stored arrays.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arrayd_graph::{Builder, Function, Node, Origin, Primitive, Value};
use arrayd_source::{Decoding, Dimension, Factor, Join, Loaded, Mode, Opening, Packing, Scaling};
use arrayd_tensor::{Code, DType, Kind, Result, Scalar, Shape, Tensor, Tuple, bail, error};

use crate::elementwise::choose;
use crate::formula::term;
use crate::literal::to_tensor;
use crate::object::Object;
use crate::op::Arguments;
use crate::storage::{Save, SaveOptions, Storage};
use crate::{Op, Yields, changes, shapes};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::with_storage("save(name, x, *, append=False, at=None, overwrite=False, ttl=None, if_version=None, chunks=None, dims=None, attrs=None, group_attrs=None, packed=False)", save)
            .yields(Yields::Nothing, &[])
            .summary(
                "Stores `x` when the request succeeds, and yields nothing. With `append` it adds the rows of `x` to the array, \
                 which it creates if need be, and with `at=s_[…]` it writes `x` to those integers and slices. Both keep the array's \
                 dtype, and refuse a cast that is not `same_kind`. With `ttl` it is dropped after that many seconds \
                 unused. With `if_version` it must replace that version, or be new if that is 0. `dims` names its axes, and `attrs` \
                 and `group_attrs` are its attributes and its group's, as objects or JSON text. Under a writable mount it becomes a \
                 new Zarr array, with chunks of the shape `chunks`, and replaces one only with `overwrite`. If its attributes there have a scale or an offset, values that may be decoded already are refused \
                 unless `packed`.",
            )
            .example("save(\"squares\", arange(5) ** 2)"),
        Op::with_storage("load(name, *, version=None, decode=True, decode_times=True, concat=None, stack=False)", load)
            .summary("A stored array, which must be at `version` if that is given, or else what this request has saved under `name`. With `decode`, the fill value, scale and offset of a Zarr array or a NetCDF variable are applied as by xarray, and with `decode_times` its times become dates too. With `concat`, a dimension's name or an axis, or with `stack`, each `*` in `name` is a pattern, and the files that match are joined along that axis or a new first one.")
            .example("save(\"cubes\", arange(5) ** 3); load(\"cubes\")[2:]"),
        Op::with_storage("keep(names, tensors, results, *, ttl)", keep)
            .summary(
                "Saves, under its name, each of `tensors` that `results` need most of anyway, as far as the server has \
                 room and the token the right, and says which. It is how a client avoids computing anything twice.",
            )
            .example("x = cumsum(arange(9)); y = x * x; keep([\"x\", \"y\"], [x, y], [y[:2], x.sum()], ttl=60)"),
    ]
}

fn save(g: &mut Builder, storage: &mut dyn Storage, args: Arguments<'_>) -> Result<Object> {
    let name: Arc<str> = args.get(g, "name")?;
    let (x, at): (Object, Object) = (args.get(g, "x")?, args.get(g, "at")?);
    let (append, overwrite): (bool, bool) = (args.get(g, "append")?, args.get(g, "overwrite")?);
    let (mode, value) = match (append, &at, overwrite) {
        (false, Object::None, false) => (Mode::Replace, to_tensor(g, &x, None)?),
        (false, Object::None, true) => (Mode::Overwrite, to_tensor(g, &x, None)?),
        (true, Object::None, false) => (Mode::Append, changes::rows(g, &name, storage.target(&name)?, &x)?),
        (false, _, false) => changes::region(g, &name, storage.target(&name)?, &x, &at)?,
        _ => bail!(InvalidArgument, "give only one of append, at and overwrite"),
    };
    let ttl: Option<f64> = args.get(g, "ttl")?;
    let if_version: Option<i128> = args.get(g, "if_version")?;
    let chunks: Object = args.get(g, "chunks")?;
    let dims: Option<Vec<Arc<str>>> = args.get(g, "dims")?;
    let attrs: Option<Arc<str>> = args.get(g, "attrs")?;
    let group_attrs: Option<Arc<str>> = args.get(g, "group_attrs")?;
    let packed: bool = args.get(g, "packed")?;
    let (ttl, if_version) = (ttl.map(lifetime).transpose()?, if_version.map(version).transpose()?);
    let dims: Option<Vec<String>> = dims.map(|dims| dims.iter().map(|dim| dim.to_string()).collect());
    g.account(2 * name.len() + dims.iter().flatten().map(String::len).sum::<usize>())?;
    let packed = match attrs {
        _ if packed => Some(true),
        _ if append && matches!(&x, Object::Tensor(x) if is_undecoded(x)) => Some(true),
        Some(_) if is_undecoded(&value) => Some(true),
        Some(_) if is_from_decoded(&value) => Some(false),
        _ => None,
    };
    let options = SaveOptions { chunks: chunk_shape(g, &chunks, &value)?, dims, attrs, group_attrs, packed };
    storage.save(g, Save { name: name.to_string(), value, mode, ttl, if_version, options })?;
    Ok(Object::None)
}

/// Whether `x` only rearranges or selects the stored numbers of arrays that have a scale or an offset.
fn is_undecoded(x: &Node) -> bool {
    let (mut waiting, mut seen) = (vec![x], HashSet::new());
    while let Some(node) = waiting.pop() {
        let primitive = node.primitive();
        let inputs = if let Primitive::View(_)
        | Primitive::Merge { .. }
        | Primitive::Concat { .. }
        | Primitive::Update(_) = primitive
        {
            node.inputs()
        } else if let Primitive::Gather { .. } | Primitive::Compress { .. } = primitive {
            &node.inputs()[..1]
        } else if scaling(node) == Scaling::Pending {
            &[]
        } else {
            return false;
        };
        waiting.extend(inputs.iter().map(|input| &**input).filter(|input| seen.insert(input.id())));
    }
    true
}

/// Whether `x` is computed, by way of floats, from an array that has a scale or an offset.
fn is_from_decoded(x: &Node) -> bool {
    let (mut waiting, mut seen) = (vec![(x, false)], HashSet::new());
    while let Some((node, is_behind_floats)) = waiting.pop() {
        if scaling(node) == Scaling::Applied || (is_behind_floats && scaling(node) == Scaling::Pending) {
            return true;
        }
        let is_behind_floats = is_behind_floats || node.dtype().kind() >= Kind::Float;
        let inputs = node.inputs().iter().map(|input| (&**input, is_behind_floats));
        waiting.extend(inputs.filter(|(input, is_behind)| seen.insert((input.id(), *is_behind))));
    }
    false
}

fn scaling(node: &Node) -> Scaling {
    node.chunked().map_or(Scaling::None, |(source, _)| source.scaling())
}

fn lifetime(seconds: f64) -> Result<Duration> {
    (Duration::try_from_secs_f64(seconds).ok().filter(|ttl| !ttl.is_zero()))
        .ok_or_else(|| error!(InvalidArgument, "ttl must be a positive number of seconds, not {seconds}"))
}

fn keep(g: &mut Builder, storage: &mut dyn Storage, args: Arguments<'_>) -> Result<Object> {
    let names: Vec<Arc<str>> = args.get(g, "names")?;
    let tensors: Vec<Value> = args.get(g, "tensors")?;
    let results: Vec<Value> = args.get(g, "results")?;
    let ttl: f64 = args.get(g, "ttl")?;
    if names.len() != tensors.len() {
        bail!(InvalidArgument, "there are {} names for {} tensors", names.len(), tensors.len());
    }
    let (ttl, by_products) = (Some(lifetime(ttl)?), g.host().by_products(&results, &tensors)?);
    let mut kept = g.memory().alloc(names.len())?;
    for (((name, value), is_worth_it), kept) in
        names.iter().zip(tensors).zip(by_products).zip(kept.iter_mut())
    {
        g.account(2 * name.len())?;
        let (mode, options) = Default::default();
        let save = Save { name: name.to_string(), value, mode, ttl, if_version: None, options };
        *kept = (is_worth_it && storage.offer(save)?).into();
    }
    Ok(g.source(Tensor::dense(DType::Bool, &[names.len()], kept.freeze())?, Origin::Computed).into())
}

fn chunk_shape(g: &mut Builder, chunks: &Object, x: &Value) -> Result<Option<Shape>> {
    if matches!(chunks, Object::None) {
        return Ok(None);
    }
    let chunks = shapes::one_for_each_axis(g, chunks, x.rank()).map_err(|error| error.about("chunks"))?;
    if chunks.contains(&0) {
        bail!(InvalidArgument, "a chunk cannot be empty, and {} is", Tuple(&chunks));
    }
    Ok(Some(chunks))
}

fn load(g: &mut Builder, storage: &mut dyn Storage, args: Arguments<'_>) -> Result<Object> {
    let name: Arc<str> = args.get(g, "name")?;
    let wanted: Option<i128> = args.get(g, "version")?;
    let decoding = Decoding::of(args.get(g, "decode")?, args.get(g, "decode_times")?);
    let (concat, stack): (Object, bool) = (args.get(g, "concat")?, args.get(g, "stack")?);
    let dimension = match concat {
        Object::None => None,
        Object::Str(name) => Some(Dimension::Named(name.to_string())),
        Object::Number(Scalar::Int(axis)) => {
            Some(Dimension::Axis(axis.clamp(i64::MIN.into(), i64::MAX.into()) as i64))
        }
        _ => bail!(InvalidArgument, "concat must be the name of a dimension or the number of an axis"),
    };
    let opening = Opening { join: Join::of(dimension, stack)?, decoding };
    let saved = if wanted.is_none() && opening.join.is_none() { storage.saved(&name) } else { Vec::new() };
    let stored = match saved.first() {
        Some((mode, _)) if mode.is_whole() => None,
        first => match storage.load(&name, &opening, wanted.map(version).transpose()?) {
            Err(error) if error.code() == Code::NotFound && matches!(first, Some((Mode::Append, _))) => None,
            loaded => Some(value_of(g, &name, loaded?)?),
        },
    };
    changes::apply(g, &name, stored, &saved).map(Object::from)
}

fn value_of(g: &mut Builder, name: &Arc<str>, loaded: Loaded) -> Result<Value> {
    match loaded {
        Loaded::Whole(tensor) => Ok(g.source(tensor, Origin::Stored(name.to_string()))),
        Loaded::Chunked { source, packing } => {
            let stored = g.chunked(source, name.clone())?;
            packing.map_or(Ok(stored.clone()), |packing| unpack(g, &stored, &packing))
        }
    }
}

fn unpack(g: &mut Builder, x: &Value, packing: &Packing) -> Result<Value> {
    let (x, dtype) = (g.cast(x, packing.stored)?, packing.dtype);
    let mut x = g.cast(&x, dtype)?;
    for &missing in &packing.missing {
        let (missing, nan) = (g.scalar(missing, dtype)?, g.full(Scalar::Float(f64::NAN), dtype, x.shape())?);
        let is_missing = term(&x).with(Function::Equal, &missing).value(g)?;
        x = choose(g, &is_missing, &nan, &x)?;
    }
    for (function, factor) in [(Function::Multiply, packing.scale), (Function::Add, packing.offset)] {
        let Some(Factor { number, working }) = factor else { continue };
        let number = if dtype.is_integer() { Scalar::Int(number as i128) } else { Scalar::Float(number) };
        let applied = term(&g.cast(&x, working)?).with(function, &g.scalar(number, working)?).value(g)?;
        x = g.cast(&applied, dtype)?;
    }
    Ok(x)
}

fn version(number: i128) -> Result<u64> {
    u64::try_from(number).map_err(|_| error!(InvalidArgument, "{number} is not a version"))
}
