//! Describes plans for people, with sources and views as entries of their own.

use arrayd_graph::{Moving, Node, Origin, Primitive, Region, Value, Window};
use arrayd_tensor::{DType, Layout, Result, Scalar, Shape, Tuple};
use rustc_hash::FxHashMap;

use crate::chunk_set::ChunkSet;
use crate::plan::{Instruction, Kernel, Operand, Place, Slot, Stage};
use crate::planner::Planner;

/// One line of a described plan.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its index in the description.
    pub id: usize,
    /// What kind of work it is: `source`, `view`, `map` and so on.
    pub primitive: &'static str,
    /// The particulars.
    pub detail: String,
    /// The ids of the entries that it reads.
    pub inputs: Vec<usize>,
    /// The dtype of its result.
    pub dtype: DType,
    /// The shape of its result.
    pub shape: Shape,
}

/// The stages of all of `values`. Those that several share are listed once. After each stage, `each` is told the
/// number of entries, and may refuse.
pub fn describe(
    planner: Planner<'_>,
    values: &[&Value],
    mut each: impl FnMut(usize) -> Result<()>,
) -> Result<Vec<Entry>> {
    let roots: Vec<_> =
        values.iter().filter(|x| x.size() > 0).map(|&x| (x, Region::whole(x.shape()))).collect();
    let mut description = Description::default();
    for stage in &planner.plan_all(&roots, |_| false)?.0.stages {
        description.stage(stage);
        each(description.entries.len())?;
    }
    Ok(description.entries)
}

#[derive(Default)]
struct Description {
    entries: Vec<Entry>,
    /// The entry of each source by its node's id, and of each stage of the current plan.
    sources: FxHashMap<usize, usize>,
    stages: Vec<usize>,
}

impl Description {
    fn push(
        &mut self,
        primitive: &'static str,
        detail: String,
        inputs: Vec<usize>,
        dtype: DType,
        shape: Shape,
    ) -> usize {
        let id = self.entries.len();
        self.entries.push(Entry { id, primitive, detail, inputs, dtype, shape });
        id
    }

    fn stage(&mut self, stage: &Stage) {
        let is_map = matches!(stage.kernel, Kernel::Fused(_));
        let mut inputs = Vec::new();
        let names: Vec<String> = (stage.operands.iter())
            .map(|operand| match literal(operand).filter(|_| is_map) {
                Some(number) => number.to_string(),
                None => {
                    let id = self.operand(operand);
                    inputs.push(id);
                    format!("#{id}")
                }
            })
            .collect();
        let (primitive, detail) = match (&stage.kernel, stage.node.primitive()) {
            (Kernel::Assemble(_), Primitive::Merge { axis, count }) if stage.node.resident().is_none() => {
                ("reshape", format!("axes {axis} to {} as one", axis + count - 1))
            }
            (Kernel::Assemble(parts), Primitive::Concat { axis, .. }) if parts.len() > 1 => {
                ("concat", format!("axis {axis}"))
            }
            (Kernel::Assemble(parts), Primitive::Update(written)) if parts.len() > 1 => {
                ("update", written.to_string())
            }
            (Kernel::Assemble(parts), _) if parts.len() > 1 => ("concat", "rows of a view".to_owned()),
            // The copy that makes a result dense says nothing that its view does not.
            (Kernel::Assemble(_), _) => return self.stages.push(inputs[0]),
            (Kernel::Read, _) => {
                let name = stage.node.chunked().map_or("", |(_, name)| name);
                (
                    "read",
                    format!("array {name:?}: {} in {} chunks", stage.region, ChunkSet::of([stage]).count()),
                )
            }
            (&Kernel::Iota { start, step }, _) => {
                let (start, step) = stage.progression(start, step);
                ("iota", format!("start {start}, step {step}"))
            }
            (Kernel::Window(window), _) => {
                let window = match window {
                    Window::Bartlett => "bartlett".to_owned(),
                    Window::Cosine(weights) => format!("cosines {}", Tuple(weights)),
                    Window::Kaiser { beta } => format!("kaiser (beta {beta})"),
                };
                ("window", format!("{window}: {} of {}", stage.region, stage.node.size()))
            }
            (Kernel::Fused(program), _) => ("map", formula(program, &names)),
            (Kernel::Reduce { reducer, axis, block, .. }, _) => {
                ("reduce", format!("{reducer:?} along axis {axis} in blocks of {block}").to_lowercase())
            }
            (Kernel::Band { lower, upper, .. }, _) => ("band", format!("diagonals {lower} to {upper}")),
            (Kernel::Gather { axis, .. } | Kernel::WindowedGather { axis }, _) => {
                ("gather", format!("axis {axis}"))
            }
            (Kernel::Scatter { axis, add }, _) => {
                ("scatter", format!("{} along axis {axis}", if *add { "add" } else { "write" }))
            }
            (Kernel::Scan { reducer, axis }, _) => {
                ("scan", format!("{reducer:?} along axis {axis}").to_lowercase())
            }
            (Kernel::CarriedScan { axis }, _) => ("scan", format!("along axis {axis}")),
            (Kernel::Group { axis, runs }, _) => {
                ("group", format!("along axis {axis} in {} runs", runs.len()))
            }
            (Kernel::Moving(Moving { statistic, axis, window, .. }), _) => {
                ("moving", format!("{statistic:?} of {window} along axis {axis}").to_lowercase())
            }
            (Kernel::Search { right }, _) => ("search", if *right { "right" } else { "left" }.to_owned()),
            (Kernel::MatMul, _) => ("matmul", String::new()),
            (Kernel::Routine { routine, batch }, _) => (routine.name(), format!("from axis {batch}")),
            (Kernel::Pack, _) => ("pack", "64 flags to a word".to_owned()),
            (Kernel::Omit { len }, _) => ("omit", format!("a mask of {len} without these indices")),
            (Kernel::Compress { axis, .. }, _) => ("compress", format!("axis {axis}")),
            (Kernel::Nonzero { shape, .. }, _) => ("nonzero", format!("indices in {}", Tuple(shape))),
        };
        let id = self.push(primitive, detail, inputs, stage.node.dtype(), stage.region.shape());
        self.stages.push(id);
    }

    fn operand(&mut self, operand: &Operand) -> usize {
        let (id, whole) = match &operand.place {
            &Place::Stage(index) => {
                (self.stages[index], Layout::dense(&self.entries[self.stages[index]].shape))
            }
            Place::Source(node) => self.source(node),
            Place::Buffer(id) => {
                let shape = operand.layout.shape.clone();
                return self.push("source", format!("buffer {id}"), Vec::new(), operand.dtype, shape);
            }
        };
        let layout = &operand.layout;
        if layout.shape == whole.shape && layout.coalesced() == whole.coalesced() {
            return id;
        }
        let detail = format!("offset {}, strides {}", layout.offset, Tuple(&layout.strides));
        self.push("view", detail, vec![id], operand.dtype, layout.shape.clone())
    }

    fn source(&mut self, node: &Node) -> (usize, Layout) {
        let (source, origin) = node.source().unwrap_or((node, &Origin::Computed));
        let layout = source.resident().map_or_else(|| Layout::dense(source.shape()), |t| t.layout().clone());
        if !self.sources.contains_key(&source.id()) {
            let detail = match origin {
                Origin::Literal => "literal".to_owned(),
                Origin::Input(name) => format!("input {name:?}"),
                Origin::Stored(name) => format!("array {name:?}"),
                Origin::Computed => "computed".to_owned(),
            };
            let id = self.push("source", detail, Vec::new(), source.dtype(), source.shape().into());
            self.sources.insert(source.id(), id);
        }
        (self.sources[&source.id()], layout)
    }
}

/// The number that an operand repeats, if the program wrote it.
fn literal(operand: &Operand) -> Option<Scalar> {
    let Place::Source(node) = &operand.place else { return None };
    let (source, origin) = node.source()?;
    source.resident().filter(|x| *origin == Origin::Literal && x.size() == 1)?.scalars().next()
}

/// `t0 = multiply(#0, 2.0); add(t0, #1)`.
fn formula(program: &[Instruction], operands: &[String]) -> String {
    let line = |(index, instruction): (usize, &Instruction)| {
        let args = instruction.args.iter().map(|slot| match *slot {
            Slot::Operand(operand) => operands[operand].clone(),
            Slot::Result(earlier) => format!("t{earlier}"),
        });
        let call = format!("{}({})", instruction.function.name(), args.collect::<Vec<_>>().join(", "));
        if index + 1 < program.len() { format!("t{index} = {call}") } else { call }
    };
    program.iter().enumerate().map(line).collect::<Vec<_>>().join("; ")
}
