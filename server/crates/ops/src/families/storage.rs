//! Ops that read and write the server's stored arrays.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arrayd_graph::{Builder, Function, Node, Origin, Primitive, Value};
use arrayd_source::{Loaded, Packing};
use arrayd_tensor::{DType, Kind, Result, Scalar, Shape, Tensor, Tuple, bail, error};

use crate::elementwise::choose;
use crate::formula::term;
use crate::object::Object;
use crate::op::Arguments;
use crate::storage::{Save, Storage, ZarrOptions};
use crate::{Op, Yields, shapes};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::with_storage("save(name, x, *, ttl=None, if_version=None, chunks=None, dims=None, attrs=None, packed=False)", save)
            .yields(Yields::Nothing, &[])
            .summary(
                "Stores `x` when the request succeeds, and yields nothing. With `ttl` it is dropped after that many seconds \
                 unused. With `if_version` it must replace that version, or be new if that is 0. Under a writable mount \
                 it becomes a new Zarr array, with chunks of the shape `chunks`, axes named `dims`, and the attributes in \
                 the JSON text `attrs`. If those have a scale or an offset, values that may be decoded already are refused \
                 unless `packed`.",
            )
            .example("save(\"squares\", arange(5) ** 2)"),
        Op::with_storage("load(name, *, version=None, decode=True)", load)
            .summary("A stored array, which must be at `version` if that is given, or else what this request has saved under `name`. With `decode`, a Zarr array's fill value, scale and offset are applied as by xarray.")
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
    let value: Value = args.get(g, "x")?;
    let ttl: Option<f64> = args.get(g, "ttl")?;
    let if_version: Option<i128> = args.get(g, "if_version")?;
    let chunks: Object = args.get(g, "chunks")?;
    let dims: Option<Vec<Arc<str>>> = args.get(g, "dims")?;
    let attrs: Option<Arc<str>> = args.get(g, "attrs")?;
    let packed: bool = args.get(g, "packed")?;
    let (ttl, if_version) = (ttl.map(lifetime).transpose()?, if_version.map(version).transpose()?);
    let dims: Option<Vec<String>> = dims.map(|dims| dims.iter().map(|dim| dim.to_string()).collect());
    g.account(2 * name.len() + dims.iter().flatten().map(String::len).sum::<usize>())?;
    let packed = match attrs {
        _ if packed => Some(true),
        Some(_) if is_undecoded(storage, &value)? => Some(true),
        Some(_) if is_from_decoded(storage, &value)? => Some(false),
        _ => None,
    };
    let zarr = ZarrOptions { chunks: chunk_shape(g, &chunks, &value)?, dims, attrs, packed };
    storage.save(Save { name: name.to_string(), value, ttl, if_version, zarr })?;
    Ok(Object::None)
}

/// Whether `x` only rearranges or selects the stored numbers of arrays that have a scale or an offset.
fn is_undecoded(storage: &mut dyn Storage, x: &Node) -> Result<bool> {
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
        } else if let Primitive::Read { name, .. } = primitive
            && is_scaled(storage, name)?
        {
            &[]
        } else {
            return Ok(false);
        };
        waiting.extend(inputs.iter().map(|input| &**input).filter(|input| seen.insert(input.id())));
    }
    Ok(true)
}

/// Whether `x` is computed, by way of floats, from an array that has a scale or an offset.
fn is_from_decoded(storage: &mut dyn Storage, x: &Node) -> Result<bool> {
    let (mut waiting, mut seen) = (vec![(x, false)], HashSet::new());
    while let Some((node, is_behind_floats)) = waiting.pop() {
        if let Primitive::Read { name, .. } = node.primitive()
            && is_behind_floats
            && is_scaled(storage, name)?
        {
            return Ok(true);
        }
        let is_behind_floats = is_behind_floats || node.dtype().kind() >= Kind::Float;
        let inputs = node.inputs().iter().map(|input| (&**input, is_behind_floats));
        waiting.extend(inputs.filter(|(input, is_behind)| seen.insert((input.id(), *is_behind))));
    }
    Ok(false)
}

fn is_scaled(storage: &mut dyn Storage, name: &str) -> Result<bool> {
    let loaded = storage.load(name, None)?;
    Ok(
        matches!(loaded, Loaded::Chunked { packing: Some(packing), .. } if packing.scale.or(packing.offset).is_some()),
    )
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
        let save =
            Save { name: name.to_string(), value, ttl, if_version: None, zarr: ZarrOptions::default() };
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
    let decode: bool = args.get(g, "decode")?;
    if let (Some(value), None) = (storage.saved(&name), wanted) {
        return Ok(value.into());
    }
    match storage.load(&name, wanted.map(version).transpose()?)? {
        Loaded::Whole(tensor) => Ok(g.source(tensor, Origin::Stored(name.to_string())).into()),
        Loaded::Chunked { source, packing } => {
            if decode {
                source.check_packing()?;
            }
            let stored = g.chunked(source, name)?;
            packing
                .filter(|_| decode)
                .map_or(Ok(stored.clone()), |packing| unpack(g, &stored, &packing))
                .map(Into::into)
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
    for (function, number) in [(Function::Multiply, packing.scale), (Function::Add, packing.offset)] {
        let Some(number) = number else { continue };
        let number = if dtype.is_integer() { Scalar::Int(number as i128) } else { Scalar::Float(number) };
        x = term(&x).with(function, &g.scalar(number, dtype)?).value(g)?;
    }
    Ok(x)
}

fn version(number: i128) -> Result<u64> {
    u64::try_from(number).map_err(|_| error!(InvalidArgument, "{number} is not a version"))
}
