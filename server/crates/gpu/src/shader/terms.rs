//! Writes a term as WGSL: for one element, or for a quad, whose loads are wide where they can be.

use arrayd_graph::{Function, Span, Window};
use arrayd_kernels::window::scaled_bessel;
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::{DType, Layout};

use super::places::{is_aligned, quad_stride};
use super::{Gather, SMALL, Shader, Term, TermKind, function_name, raw, type_name};
use crate::device::array::Strided;

/// The largest term that is unrolled over a quad. A larger one is bound by arithmetic, and is not worth
/// compiling four times over.
const UNROLLED: usize = 16_000;

/// `array(…)` of an expression for each lane of a quad.
fn lanes(lane: impl Fn(usize) -> String) -> String {
    format!("array({})", [0, 1, 2, 3].map(lane).join(", "))
}

impl Term {
    fn is_unrolled(&self) -> bool {
        self.size >= SMALL && self.code() <= UNROLLED
    }

    fn quad_type(&self) -> String {
        format!("array<{}, 4>", raw(self.dtype.size()))
    }
}

impl Shader {
    /// Defines `name(i)`: the element at a position.
    pub fn singles(&mut self, name: &str, x: &Term) {
        let (single, raw) = (self.single(x), raw(x.dtype.size()));
        self.add(format_args!("fn {name}(i: u32) -> {raw} {{ return {single}(i); }}"));
    }

    /// Defines `name(i, step)`: four elements from a position, `step` apart. If they are `aligned`,
    /// the position is a multiple of four and the step is 1.
    pub fn quads(&mut self, name: &str, x: &Term, aligned: bool) {
        let body = if aligned && x.is_unrolled() {
            format!("return {}(i);", self.quad(x))
        } else if x.is_unrolled() {
            let single = self.single(x);
            format!("return {};", lanes(|lane| format!("{single}(i + {lane}u * step)")))
        } else {
            let (quad, single) = (x.quad_type(), self.single(x));
            format!(
                "var q: {quad}; for (var l = 0u; l < 4u; l++) {{ q[l] = {single}(i + l * step); }} return q;"
            )
        };
        self.add(format_args!("fn {name}(i: u32, step: u32) -> {} {{ {body} }}", x.quad_type()));
    }

    fn single(&mut self, x: &Term) -> String {
        let raw = raw(x.dtype.size());
        let value = match &x.kind {
            TermKind::Read(x) => format!("{}({}(i))", self.reader(x), self.places(&x.local_layout())),
            TermKind::Constant(bytes) => self.raw_param(&bytes[..x.dtype.size()]),
            TermKind::Iota { start, step } => {
                let [start, step] = [start, step].map(|n| self.raw_param(&n.to_le_bytes()));
                let steps = format!("multiply_uint64(decode_uint64(vec2(i, 0u)), decode_uint64({step}))");
                format!("encode_uint64(add_uint64(decode_uint64({start}), {steps}))")
            }
            &TermKind::Window { window, len, at } => self.window(window, len, at, x.dtype),
            TermKind::Map(program, operands) => {
                let args: Vec<_> = operands.iter().map(|operand| self.single(operand) + "(i)").collect();
                format!("{}({})", self.program(program, operands), args.join(", "))
            }
            TermKind::Band(band) => {
                let (diagonal, last) = (self.places(&band.diagonals), self.param(band.last));
                format!("select({raw}(), {}(i), {diagonal}(i) <= {last})", self.single(&band.x))
            }
            TermKind::Gather(gather) => {
                let (rows, indices) = spread(gather);
                let (table, row, offset) =
                    (self.reader(&gather.table), self.places(&rows), self.offset(gather));
                format!("{table}({row}(i) + {offset}({}(i)))", self.single(&indices))
            }
        };
        self.function("i: u32", raw, format_args!("return {value};"))
    }

    fn quad(&mut self, x: &Term) -> String {
        let raw = raw(x.dtype.size());
        let body = match &x.kind {
            TermKind::Read(strided) => self.read_quad(strided),
            TermKind::Constant(_) | TermKind::Iota { .. } | TermKind::Window { .. } => {
                let single = self.single(x);
                format!("return {};", lanes(|lane| format!("{single}(i + {lane}u)")))
            }
            TermKind::Map(program, operands) => {
                let load = |(n, operand)| format!("let q{n} = {}(i); ", self.quad(operand));
                let loads: String = operands.iter().enumerate().map(load).collect();
                let args = |lane| {
                    (0..operands.len()).map(|n| format!("q{n}[{lane}]")).collect::<Vec<_>>().join(", ")
                };
                let program = self.program(program, operands);
                format!("{loads}return {};", lanes(|lane| format!("{program}({})", args(lane))))
            }
            TermKind::Band(band) => format!(
                "let kept = {}(i) <= vec4({}); var q: {}; if any(kept) {{ q = {}(i); }} return {};",
                self.quad_places(&band.diagonals),
                self.param(band.last),
                x.quad_type(),
                self.quad(&band.x),
                lanes(|lane| format!("select({raw}(), q[{lane}], kept[{lane}])")),
            ),
            TermKind::Gather(gather) => {
                let ((rows, indices), offset) = (spread(gather), self.offset(gather));
                let (table, TermKind::Read(list)) = (&gather.table, &indices.kind) else { unreachable!() };
                if is_aligned(&rows)
                    && quad_stride(&list.layout) == Some(0)
                    && table.layout.strides[gather.axis] % 4 == 0
                {
                    let (table, row, index) =
                        (self.quad_reader(table), self.places(&rows), self.single(&indices));
                    format!("return {table}({row}(i) + {offset}({index}(i)));")
                } else {
                    let (table, rows, indices) =
                        (self.reader(table), self.quad_places(&rows), self.quad(&indices));
                    let elements = lanes(|lane| format!("{table}(rows[{lane}] + {offset}(indices[{lane}]))"));
                    format!("let rows = {rows}(i); let indices = {indices}(i); return {elements};")
                }
            }
        };
        self.function("i: u32", x.quad_type(), body)
    }

    fn read_quad(&mut self, x: &Strided) -> String {
        let layout = x.local_layout();
        // In a reversed layout, a quad's memory starts three places before its first element.
        let mirror = Layout {
            shape: layout.shape.clone(),
            strides: layout.strides.iter().map(|stride| -stride).collect(),
            offset: layout.offset + 1,
        };
        if is_aligned(&layout) {
            format!("return {}({}(i));", self.quad_reader(x), self.places(&layout))
        } else if is_aligned(&mirror) {
            format!(
                "let q = {}({}(i) - 3u); return array(q[3], q[2], q[1], q[0]);",
                self.quad_reader(x),
                self.places(&layout)
            )
        } else if quad_stride(&layout) == Some(0) {
            format!("let e = {}({}(i)); return array(e, e, e, e);", self.reader(x), self.places(&layout))
        } else {
            let (read, places) = (self.reader(x), self.quad_places(&layout));
            format!("let places = {places}(i); return {};", lanes(|lane| format!("{read}(places[{lane}])")))
        }
    }

    /// A function from an index of a gather to the offset of its row.
    fn offset(&mut self, Gather { table, axis, indices, len, first }: &Gather) -> String {
        let position = match indices.dtype {
            DType::UInt32 => "index".to_owned(),
            _ => format!("index.x + ({} & u32(i32(index.y) >> 31u))", self.param(*len)),
        };
        let (first, stride) = (self.param(*first), self.param(table.layout.strides[*axis] as usize));
        let params = format!("index: {}", raw(indices.dtype.size()));
        self.function(&params, "u32", format_args!("return ({position} - {first}) * {stride};"))
    }

    /// A function from one element of each operand to the program's result.
    fn program(&mut self, program: &[Instruction], operands: &[Term]) -> String {
        let (mut body, mut result) = (String::new(), DType::Bool);
        for (index, &Instruction { function, dtype, ref args }) in program.iter().enumerate() {
            let args = args.iter().map(|slot| match slot {
                Slot::Operand(operand) => format!("a{operand}"),
                Slot::Result(earlier) => format!("t{earlier}"),
            });
            result = function.result(dtype);
            let value = if function == Function::Select {
                let args: Vec<_> = args.collect();
                format!("select({}, {}, {} != 0u)", args[2], args[1], args[0])
            } else {
                let args: Vec<_> = args.map(|arg| format!("decode_{}({arg})", type_name(dtype))).collect();
                format!(
                    "encode_{}({}({}))",
                    type_name(result),
                    function_name(function, dtype),
                    args.join(", ")
                )
            };
            body += &format!("let t{index} = {value}; ");
        }
        let params =
            operands.iter().enumerate().map(|(n, operand)| format!("a{n}: {}, ", raw(operand.dtype.size())));
        self.function(
            &params.collect::<String>(),
            raw(result.size()),
            format_args!("{body}return t{};", program.len() - 1),
        )
    }

    /// An expression for the window at position `i` of the span.
    fn window(&mut self, window: Window, len: usize, at: Span, dtype: DType) -> String {
        let (name, width) = (dtype.name(), len - 1);
        let first = 2 * at.start as isize - width as isize;
        // Twice the distance from the middle, which is exact in either form.
        let distance = match dtype {
            DType::Float64 => {
                let [first, step] = [first as f64, 2.0 * at.step as f64].map(|n| self.float(n, dtype));
                format!("abs({first} + float64(i) * {step})")
            }
            _ => format!("f32(abs(i32({} + i * {})))", self.param(first as usize), self.param(2 * at.step)),
        };
        let (function, shape) = match window {
            Window::Bartlett => ("bartlett", vec![]),
            Window::Cosine(weights) => ("cosines", weights.to_vec()),
            Window::Kaiser { beta } => ("kaiser", vec![beta.abs(), scaled_bessel(beta.abs())]),
        };
        let width = self.float(width as f64, dtype);
        let shape: String = shape.into_iter().map(|n| format!(", {}", self.float(n, dtype))).collect();
        // The unused lanes of the last quad are clamped into the window.
        format!("encode_{name}({function}_{name}(min({distance}, {width}), {width}{shape}))")
    }

    fn float(&mut self, number: f64, dtype: DType) -> String {
        let raw = match dtype {
            DType::Float64 => self.raw_param(&number.to_le_bytes()),
            _ => self.raw_param(&(number as f32).to_le_bytes()),
        };
        format!("decode_{dtype}({raw})")
    }
}

/// For each element of a gather: its place in the table at index 0, and its index.
fn spread(Gather { table, axis, indices, .. }: &Gather) -> (Layout, Term) {
    let mut rows = table.local_layout();
    (rows.shape[*axis], rows.strides[*axis]) = (indices.layout.size(), 0);
    let strides = (0..rows.shape.len()).map(|at| if at == *axis { indices.layout.strides[0] } else { 0 });
    let layout =
        Layout { shape: rows.shape.clone(), strides: strides.collect(), offset: indices.layout.offset };
    (rows, Strided { layout, ..indices.clone() }.into())
}
