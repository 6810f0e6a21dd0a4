//! Every SIMD level, on one thread or many, gives the bits of the portable loops on one thread.

use std::sync::Arc;

use arrayd_cpu::{Level, Pool};
use arrayd_executor::{Admission, Executor};
use arrayd_graph::{Builder, Function, Handles, Host, Node, Options, Origin, Reducer, Slice, Value, Window};
use arrayd_memory::Memory;
use arrayd_schedule::Schedule;
use arrayd_tensor::{Cancel, DType, Kind, Result, Scalar, Tensor};

struct Always;

impl Admission for Always {
    fn most_work(&self) -> usize {
        usize::MAX
    }

    fn admit(&self, _: &Schedule, _: usize) -> Result<()> {
        Ok(())
    }

    fn lower(&self, _: usize) {}
}

struct Bare(Executor);

impl Host for Bare {
    fn evaluate(&mut self, value: &Value, handles: &mut Handles) -> Result<Tensor> {
        self.0.look(value, handles)
    }

    fn evaluate_on_cpu(&mut self, value: &Value) -> Result<Tensor> {
        self.0.evaluate_on_cpu(value)
    }

    fn forget(&mut self, _: &Value) {}

    fn begin_loop(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn holds(&self, value: &Value) -> bool {
        self.0.buffers().whole(value).is_some()
    }

    fn admit(&mut self, _: &Node) -> Result<()> {
        Ok(())
    }

    fn room(&self) -> usize {
        self.0.room()
    }

    fn grow(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn by_products(&mut self, _: &[Value], _: &[Value]) -> Result<Vec<bool>> {
        unreachable!("these graphs keep nothing")
    }
}

/// Builds the values once for each level and thread count, and compares them.
fn assert_same_bits(build: impl Fn(&mut Builder) -> Result<Vec<(String, Value)>>) {
    let run = |level, threads| {
        let (memory, cancel) = (Memory::unlimited(), Cancel::default());
        let pool = Pool::new(threads, level).unwrap();
        let mut host = Bare(Executor::new(&pool, &memory, &cancel, Arc::new(Always), Arc::default()));
        let options = Options { reads_data: true, most_chunk_row_bytes: usize::MAX };
        let values = build(&mut Builder::new(&mut host, &memory, &cancel, options).unwrap()).unwrap();
        values
            .into_iter()
            .map(|(name, value)| (name, host.evaluate(&value, &mut Handles::default()).unwrap()))
            .collect::<Vec<_>>()
    };
    let expected = run(Level::all()[0], 1);
    assert!(!expected.is_empty());
    for level in Level::all() {
        for ((name, got), (_, wanted)) in run(level, 3).iter().zip(&expected) {
            // Which NaN an operation on two NaNs gives is up to the compiler.
            let same = got.buffer()[..] == wanted.buffer()[..]
                || got.scalars().zip(wanted.scalars()).all(|(a, b)| a.to_string() == b.to_string());
            assert!(same, "{name} differs at {level:?}");
        }
    }
}

/// Seeded values: any bits for integers, and for floats a wide range with some special values.
fn random(g: &mut Builder, dtype: DType, shape: &[usize], mut seed: u64, special: bool) -> Result<Value> {
    let mut bytes = g.memory().alloc(shape.iter().product::<usize>() * dtype.size())?;
    for part in bytes.chunks_exact_mut(dtype.real().size()) {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let (bits, pick) = (seed.rotate_left(32), (seed >> 58) as usize);
        let usual = (bits as i32) as f64 * 2f64.powi(pick as i32 / 2 - 40);
        let rare = [0.0, -0.0, 1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
        match dtype.kind() {
            Kind::Bool => part[0] = (pick % 2) as u8,
            Kind::Float | Kind::Complex => {
                Scalar::Float(rare.get(pick).copied().filter(|_| special).unwrap_or(usual))
                    .write(dtype.real(), part)?;
            }
            _ => part.copy_from_slice(&(bits >> (pick * (pick % 2))).to_le_bytes()[..part.len()]),
        }
    }
    Ok(g.source(Tensor::dense(dtype, shape, bytes.freeze())?, Origin::Computed))
}

fn computed_dtypes() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|dtype| !matches!(dtype, DType::Float16 | DType::BFloat16))
}

#[test]
fn scalar_functions() {
    assert_same_bits(|g| {
        let mut values = Vec::new();
        for &function in Function::ALL {
            let before = values.len();
            for dtype in computed_dtypes() {
                let (a, b) = (random(g, dtype, &[1021], 1, true)?, random(g, dtype, &[1021], 2, true)?);
                let flags = random(g, DType::Bool, &[1021], 3, true)?;
                let value = g.map(function, &[&flags, &a, &b][3 - function.arity()..])?;
                if g.evaluate(&value).is_ok() {
                    values.push((format!("{function:?} of {dtype}"), value));
                }
            }
            assert!(values.len() > before, "{function:?} has no kernel");
        }
        Ok(values)
    });
}

#[test]
fn casts() {
    assert_same_bits(|g| {
        let pairs = DType::ALL.iter().flat_map(|&from| DType::ALL.iter().map(move |&to| (from, to)));
        let cast = |(from, to)| {
            let x = random(g, from, &[523], 4, true)?;
            Ok((format!("{from} as {to}"), g.cast(&x, to)?))
        };
        pairs.map(cast).collect()
    });
}

#[test]
fn reductions() {
    assert_same_bits(|g| {
        let mut values = Vec::new();
        for dtype in computed_dtypes().skip(1) {
            let x = random(g, dtype, &[301, 437], 5, false)?;
            for reducer in [Reducer::Sum, Reducer::Min, Reducer::Max] {
                for axes in [[true, false], [false, true], [true, true]] {
                    values.push((
                        format!("{reducer:?} of {dtype} over {axes:?}"),
                        g.reduce(reducer, &x, &axes)?,
                    ));
                }
            }
        }
        Ok(values)
    });
}

#[test]
fn sums_that_leave_out_nan() {
    assert_same_bits(|g| {
        let mut values = Vec::new();
        for dtype in [DType::Float32, DType::Float64] {
            // The roots of the negative ones are NaN.
            let x = random(g, dtype, &[301, 437], 6, false).and_then(|x| g.map(Function::Sqrt, &[&x]))?;
            let x = g.evaluate(&x).map(|x| g.source(x, Origin::Computed))?;
            let (is_number, zero) =
                (g.map(Function::Equal, &[&x, &x])?, g.full(Scalar::Int(0), dtype, x.shape())?);
            let mut terms = vec![g.map(Function::Select, &[&is_number, &x, &zero])?];
            for total in [DType::UInt8, DType::UInt16, DType::UInt32, DType::Int64] {
                terms.push(g.cast(&is_number, total)?);
            }
            for (terms, axes) in terms
                .iter()
                .flat_map(|terms| [[true, false], [false, true], [true, true]].map(|axes| (terms, axes)))
            {
                values.push((
                    format!("{} of {dtype} over {axes:?}", terms.dtype()),
                    g.reduce(Reducer::Sum, terms, &axes)?,
                ));
            }
        }
        Ok(values)
    });
}

#[test]
fn windows() {
    assert_same_bits(|g| {
        let kaiser = [0.5, 14.0, 900.0].map(|beta| Window::Kaiser { beta });
        let kinds = [Window::Bartlett, Window::Cosine([0.42, 0.5, 0.08])].into_iter().chain(kaiser);
        kinds.map(|kind| Ok((format!("{kind:?}"), g.window(kind, 100_003, DType::Float64)?))).collect()
    });
}

/// Results of 8 MiB and more are written past the caches, by other code.
#[test]
fn streamed_results_equal_their_rows() {
    assert_same_bits(|g| {
        let (x, flags) = (
            random(g, DType::Float32, &[1501, 1499], 8, false)?,
            random(g, DType::Bool, &[1501, 1499], 9, false)?,
        );
        let (mask, reversed, indices) = (g.mask(&flags)?, g.flip(&x, 1)?, g.iota(-1499, 2, 1499)?);
        let (wide, points) = (
            g.cast(&x, DType::Float64)?,
            g.slice(&x, 1, 0..1497).and_then(|x| g.reshape(&x, &[1501, 499, 3]))?,
        );
        let flat = g.flatten(&wide)?;
        let values = [
            ("map", g.map(Function::Subtract, &[&x, &reversed])?),
            ("exp", g.map(Function::Exp, &[&x])?),
            ("reversed", reversed.clone()),
            ("transpose", g.permute(&x, &[1, 0])?),
            ("mirror", g.flip(&points, 1)?),
            ("band", g.band(&x, -3, 700)?),
            ("rows", g.gather(&x, &indices, 0)?),
            ("columns", g.gather(&x, &indices, 1)?),
            ("compress", g.compress(&flat, &mask, 0)?),
            ("nonzero", g.nonzero(&mask, flags.shape())?),
            ("window", g.window(Window::Cosine([0.5, 0.5, 0.0]), 1_100_003, DType::Float64)?),
            ("kaiser", g.window(Window::Kaiser { beta: 14.0 }, 1_100_003, DType::Float64)?),
        ];
        for (name, value) in &values {
            let (whole, rows) = (g.host().evaluate(value, &mut Handles::default())?, value.shape()[0]);
            assert!(whole.buffer().len() >= 8 << 20, "{name} is too small");
            let mut parts = Vec::new();
            for first in (0..rows).step_by(rows / 7) {
                let part = g.slice(value, 0, first..rows.min(first + rows / 7))?;
                parts.extend_from_slice(g.host().evaluate(&part, &mut Handles::default())?.buffer());
            }
            assert!(whole.buffer()[..] == parts, "{name}");
        }
        Ok(values.map(|(name, value)| (name.to_owned(), value)).into())
    });
}

#[test]
fn data_movement() {
    assert_same_bits(|g| {
        let mut values = Vec::new();
        let flags = random(g, DType::Bool, &[211, 1013], 6, false)?;
        let mask = g.mask(&flags)?;
        values.push(("nonzero".to_owned(), g.nonzero(&mask, flags.shape())?));
        let (all, omitted) = (g.iota(0, 1, 70_001)?, g.iota(-70_001, 29, 4801)?);
        let kept = g.mask_without(&omitted, 70_001)?;
        values.push(("omit".to_owned(), g.compress(&all, &kept, 0)?));
        for dtype in [DType::UInt8, DType::Int16, DType::Float32, DType::Int64, DType::Complex128] {
            let x = random(g, dtype, flags.shape(), 7, false)?;
            let (flat, indices) = (g.flatten(&x)?, g.iota(-1000, 7, 280)?);
            values.push((format!("compress of {dtype}"), g.compress(&flat, &mask, 0)?));
            values.push((format!("gather of {dtype}"), g.gather(&x, &indices, 1)?));
            values.push((format!("transpose of {dtype}"), g.permute(&x, &[1, 0])?));
            for (start, step) in [(1012, -1), (1, 2), (0, 3), (2, 4), (0, 5), (9, 0)] {
                values.push((
                    format!("step {step} of {dtype}"),
                    g.slice(&x, 1, Slice { start, step, len: 201 })?,
                ));
            }
        }
        Ok(values)
    });
}
